package cli

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"

	"github.com/warren-sandbox/warren/server"
)

// listenFlags say where and how the API listens.
type listenFlags struct {
	address         string
	tlsCert, tlsKey string
	allowPlainHTTP  bool
}

// open returns the API's listener, and the URL by which this machine reaches it.
func (f listenFlags) open(publicURL string, log *slog.Logger) (_ net.Listener, endpoint string, err error) {
	listener, err := net.Listen("tcp", f.address)
	if err != nil {
		return nil, "", fmt.Errorf("--listen: %w", err)
	}
	defer func() {
		if err != nil {
			_ = listener.Close()
		}
	}()
	host, _, _ := net.SplitHostPort(f.address)
	addr := listener.Addr().(*net.TCPAddr)
	if addr.IP.IsUnspecified() {
		host = "127.0.0.1"
	}
	host = net.JoinHostPort(host, strconv.Itoa(addr.Port))

	if f.tlsCert == "" {
		if err := f.checkPlainHTTP(listener, publicURL, log); err != nil {
			return nil, "", err
		}
		return listener, "http://" + host, nil
	}
	certificate, err := tls.LoadX509KeyPair(f.tlsCert, f.tlsKey)
	if err != nil {
		return nil, "", fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	endpoint = "https://" + host
	if publicURL != "" {
		// A certificate is for the public name, and seldom for the address.
		endpoint = strings.TrimRight(publicURL, "/")
	}
	return tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}}), endpoint, nil
}

// checkPlainHTTP refuses a listener with no TLS off loopback, unless the operator has chosen that.
func (f listenFlags) checkPlainHTTP(listener net.Listener, publicURL string, log *slog.Logger) error {
	if server.OnLoopback(listener) {
		return nil
	}
	// A public URL says either that a proxy serves HTTPS, or that clients are to use HTTP.
	if !f.allowPlainHTTP && publicURL == "" {
		return errors.New("off loopback, plain HTTP would expose API keys and secrets; " +
			"give --tls-cert and --tls-key, or --public-url for a proxy that serves HTTPS, or --allow-plain-http")
	}
	log.Warn("API keys and secrets will cross the network in plain text; use --tls-cert and --tls-key, or a proxy that serves HTTPS")
	return nil
}
