package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"sync"
	"time"
)

const (
	authorityLife = 20 * 365 * 24 * time.Hour
	leafLife      = 7 * 24 * time.Hour
	// clockSlack allows for a guest whose clock is off.
	clockSlack = 24 * time.Hour
	maxLeaves  = 4096
)

// Authority is the CA that guests trust. It is safe for concurrent use.
type Authority struct {
	root    tls.Certificate
	leafKey *ecdsa.PrivateKey

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

// NewAuthority returns a new CA's certificate and key, in PEM.
func NewAuthority() ([]byte, error) {
	// Two with one subject would confuse a guest that has met both.
	return generateAuthority("Warren egress CA " + rand.Text()[:8])
}

func newUntrustedAuthority() (*Authority, error) {
	stored, err := generateAuthority("The node can't verify this server; see no_proxy")
	if err != nil {
		return nil, err
	}
	return OpenAuthority(stored)
}

func generateAuthority(name string) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"Warren"}, CommonName: name},
		NotBefore: time.Now().Add(-clockSlack), NotAfter: time.Now().Add(authorityLife),
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	encodedKey := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})
	return append(encodeCertificate(certificate), encodedKey...), nil
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// OpenAuthority loads the CA from what [NewAuthority] returned.
func OpenAuthority(stored []byte) (_ *Authority, err error) {
	a := &Authority{}
	if a.root, err = tls.X509KeyPair(stored, stored); err != nil {
		return nil, err
	}
	a.leafKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return a, err
}

// PEM returns its certificate.
func (a *Authority) PEM() string { return string(encodeCertificate(a.root.Leaf.Raw)) }

// leaf returns a certificate for one host alone, so that no client sends another's requests over its connection.
func (a *Authority) leaf(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	leaf := a.leaves[host]
	a.mu.Unlock()
	if leaf != nil && time.Until(leaf.Leaf.NotAfter) > clockSlack {
		return leaf, nil
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: host[:min(len(host), 64)]},
		NotBefore: time.Now().Add(-clockSlack), NotAfter: time.Now().Add(leafLife),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, BasicConstraintsValid: true,
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.root.Leaf, a.leafKey.Public(), a.root.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey}
	if leaf.Leaf, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.leaves == nil || len(a.leaves) >= maxLeaves {
		a.leaves = map[string]*tls.Certificate{}
	}
	a.leaves[host] = leaf
	return leaf, nil
}
