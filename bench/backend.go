package bench

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"math/big"
	"net"
	"net/http"
	"net/netip"
	"time"
)

// page is what a backend answers.
var page = bytes.Repeat([]byte("0123456789abcde\n"), 64)

// backend is a server on loopback.
type backend struct {
	net.Listener
	address netip.AddrPort
	// ca is its certificate, if it has one.
	ca    []byte
	close func()
}

func listen() (*backend, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	address := netip.MustParseAddrPort(listener.Addr().String())
	return &backend{Listener: listener, address: address, close: func() { _ = listener.Close() }}, nil
}

func (b *backend) url() string { return fmt.Sprintf("https://%s:%d/", backendName, b.address.Port()) }

// startBackend serves the page to requests that have that Authorization.
func startBackend(secure bool, authorization string) (*backend, error) {
	return serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != authorization {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = w.Write(page)
	}), secure)
}

// serve starts a backend with any handler.
func serve(handler http.Handler, secure bool) (*backend, error) {
	b, err := listen()
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	if secure {
		certificate, err := selfSigned()
		if err != nil {
			b.close()
			return nil, err
		}
		b.ca = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})
		b.Listener = tls.NewListener(b.Listener, &tls.Config{Certificates: []tls.Certificate{certificate}})
	}
	b.close = func() { _ = server.Close() }
	go server.Serve(b) //nolint:errcheck // It ends when it is closed.
	return b, nil
}

func selfSigned() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: backendName},
		DNSNames:     []string{backendName},
		IPAddresses:  []net.IP{net.IPv4(127, 0, 0, 1), net.ParseIP(registryIP)},
		NotBefore:    time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}

// The first line of a connection to a source, which has no TLS, so that encrypting doesn't hide the proxy's cost.
const (
	download = "down"
	upload   = "up"
)

// startSource serves a protocol in which a client asks for endless bytes, or sends its own and is told how many came.
func startSource() (*backend, error) {
	b, err := listen()
	if err != nil {
		return nil, err
	}
	go serveSource(b)
	return b, nil
}

// serveSource returns when the listener is closed.
func serveSource(listener net.Listener) {
	answer := func(conn net.Conn) {
		defer conn.Close()
		var way string
		if _, err := fmt.Fscanln(conn, &way); err != nil {
			return
		}
		if way == download {
			_, _ = flood(conn, time.Now().Add(time.Hour))
		} else {
			_, _ = fmt.Fprintln(conn, drain(conn))
		}
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go answer(conn)
	}
}

const chunkBytes = 256 << 10

func flood(conn net.Conn, until time.Time) (sent int64, err error) {
	chunk := make([]byte, chunkBytes)
	for err == nil && time.Now().Before(until) {
		_, err = conn.Write(chunk)
		sent += chunkBytes
	}
	return sent, err
}

func drain(conn net.Conn) (received int64) {
	chunk := make([]byte, chunkBytes)
	for {
		n, err := conn.Read(chunk)
		received += int64(n)
		if err != nil {
			return received
		}
	}
}
