package testnet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"time"
)

// CAName is the subject of a [CA].
const CAName = "Test world CA"

// CA stands in for the public ones.
type CA struct {
	PEM  []byte
	Pool *x509.CertPool
	root *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewCA makes a CA. It panics if there is no randomness to be had.
func NewCA() *CA {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		panic(err)
	}
	ca := &CA{key: key, Pool: x509.NewCertPool()}
	ca.root = ca.sign(&x509.Certificate{Subject: pkix.Name{CommonName: CAName}, IsCA: true, KeyUsage: x509.KeyUsageCertSign}).Leaf
	ca.PEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.root.Raw})
	ca.Pool.AddCert(ca.root)
	return ca
}

func (ca *CA) sign(template *x509.Certificate) *tls.Certificate {
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().Add(24 * time.Hour)
	template.BasicConstraintsValid = true
	parent := ca.root
	if parent == nil {
		parent = template
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, ca.key.Public(), ca.key)
	if err != nil {
		panic(err)
	}
	leaf, _ := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: ca.key, Leaf: leaf}
}

func (ca *CA) signServer(names ...string) *tls.Certificate {
	return ca.sign(&x509.Certificate{Subject: pkix.Name{CommonName: "server"}, DNSNames: names, KeyUsage: x509.KeyUsageDigitalSignature})
}

// ServerPEM returns a certificate for names, and then its key.
func (ca *CA) ServerPEM(names ...string) []byte {
	certificate := ca.signServer(names...)
	key, _ := x509.MarshalPKCS8PrivateKey(ca.key)
	certificatePEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})
	return append(certificatePEM, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
}

// Serving returns the settings of a server that has a certificate for whatever name it is asked for.
func (ca *CA) Serving() *tls.Config {
	return &tls.Config{NextProtos: []string{"h2", "http/1.1"}, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return ca.signServer(hello.ServerName), nil
	}}
}
