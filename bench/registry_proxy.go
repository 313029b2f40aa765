package bench

import (
	"io"
	"net"
	"net/http"
	"strings"
)

// startRegistryProxy starts an HTTP proxy that joins every tunnel to the registry, over TLS.
func startRegistryProxy(registry http.Handler) (*backend, error) {
	secure, err := serve(registry, true)
	if err != nil {
		return nil, err
	}
	proxy, err := serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { tunnelTo(w, secure) }), false)
	if err != nil {
		secure.close()
		return nil, err
	}
	closeProxy := proxy.close
	proxy.ca = secure.ca
	proxy.close = func() {
		closeProxy()
		secure.close()
	}
	return proxy, nil
}

func tunnelTo(w http.ResponseWriter, server *backend) {
	near, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer near.Close()
	far, err := net.Dial("tcp", server.address.String())
	if err != nil {
		return
	}
	go func() {
		defer far.Close()
		_, _ = io.Copy(far, near)
	}()
	_, _ = io.Copy(near, io.MultiReader(strings.NewReader("HTTP/1.1 200 OK\r\n\r\n"), far))
}
