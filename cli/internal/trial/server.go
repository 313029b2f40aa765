package trial

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// A node asks no DNS server about a name with no dot.
	allowedHost  = "warren-doctor-allowed"
	unlistedHost = "warren-doctor-unlisted"
	// welcome, with the request's path, begins the answer to a request that has the credential.
	welcome = "welcome to "
)

// server is all that the trial's guests can reach. It is the node's upstream proxy, and answers
// in place of passing anything on. So even a connection that the node should refuse ends here,
// and no private address is opened to guests.
type server struct {
	// url is the proxy's, on loopback.
	url string
	// certificatePEM is that of allowedHost, which signs itself.
	certificatePEM []byte
	credential     string
	// sawStray is set once the node has asked for anything but HTTPS to allowedHost.
	sawStray atomic.Bool

	tls   *tls.Config
	proxy *http.Server
}

func startServer() (*server, error) {
	certificate, err := selfSigned(allowedHost)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &server{
		url:            "http://" + listener.Addr().String(),
		certificatePEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}),
		credential:     rand.Text(),
		tls:            &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"http/1.1"}},
	}
	s.proxy = &http.Server{Handler: s, ReadHeaderTimeout: stepLimit}
	go s.proxy.Serve(listener) //nolint:errcheck // It ends at close.
	return s, nil
}

func (s *server) close() { _ = s.proxy.Close() }

// ServeHTTP takes the node's CONNECT.
func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodConnect || r.Host != allowedHost+":443" {
		s.sawStray.Store(true)
		http.Error(w, "this proxy leads nowhere", http.StatusBadGateway)
		return
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(stepLimit))
	_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
	s.answer(tls.Server(conn, s.tls))
}

// answer serves one request. It echoes the credential, which the node must then hide from the guest.
func (s *server) answer(conn *tls.Conn) {
	defer conn.Close()
	r, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil {
		return
	}
	status := "200 OK"
	body := welcome + r.URL.Path + ", " + s.credential
	if r.Header.Get("Authorization") != s.credential {
		status = "401 Unauthorized"
		body = "the request came without the credential"
	}
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 %s\r\nConnection: close\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s",
		status, len(body), body)
}

func selfSigned(host string) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: host}, DNSNames: []string{host}, KeyUsage: x509.KeyUsageDigitalSignature,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
