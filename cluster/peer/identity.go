// Package peer connects a cluster's nodes. All that passes between them goes through one
// TCP port, under mutual TLS from the cluster's own CA, to and from the keys on its roster.
//
// It is implementation, and no part of Warren's Go API.
package peer

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren/internal/durable"
)

const (
	formatVersion = 1
	identityFile  = "identity.json"
	// A node signs its own certificate again once a third of its life is over. It
	// holds from a day before, for peers whose clocks are behind.
	certificateLife = 30 * 24 * time.Hour
	clockSlack      = 24 * time.Hour
	authorityLife   = 100 * 365 * 24 * time.Hour
)

// Identity is what a node proves itself with.
type Identity struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	// Seed is that of its Ed25519 key.
	Seed []byte `json:"seed"`
	// Since is above each generation that the node has left, whose tokens it then ignores.
	Since int `json:"since,omitempty"`
	// Authority is zero until the node has joined. After a restore it has only its cluster and generation.
	Authority Authority `json:"authority,omitzero"`
}

// Authority is the CA of one generation of one cluster. Every node has its key, so
// any can admit another, and none depends on another to renew its certificate.
type Authority struct {
	Cluster     string `json:"cluster"`
	Generation  int    `json:"generation"`
	Certificate []byte `json:"certificate"`
	Seed        []byte `json:"seed"`
}

func newSeed() []byte {
	seed := make([]byte, ed25519.SeedSize)
	rand.Read(seed)
	return seed
}

// NewIdentity makes a key.
func NewIdentity(name string) Identity {
	return Identity{Version: formatVersion, Name: name, Seed: newSeed()}
}

// NewAuthority makes a CA.
func NewAuthority(cluster string, generation int) (_ Authority, err error) {
	a := Authority{Cluster: cluster, Generation: generation, Seed: newSeed()}
	key := ed25519.NewKeyFromSeed(a.Seed)
	now := time.Now()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Warren cluster " + cluster}, NotBefore: now.Add(-clockSlack), NotAfter: now.Add(authorityLife),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	a.Certificate, err = x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return a, err
}

func fingerprint(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// Pin is what a joining node knows the CA by.
func (a Authority) Pin() string { return fingerprint(a.Certificate) }

// Leave returns the identity with no part in its generation.
func (id Identity) Leave() Identity {
	if id.Joined() {
		id.Since = max(id.Since, id.Authority.Generation+1)
	}
	id.Authority = Authority{}
	return id
}

// Joined reports whether the identity belongs to a cluster.
func (id Identity) Joined() bool { return len(id.Authority.Certificate) > 0 }

// Key is what a roster knows the node by.
func (id Identity) Key() string {
	return fingerprint(ed25519.NewKeyFromSeed(id.Seed).Public().(ed25519.PublicKey))
}

func (id Identity) certify(now time.Time) (*tls.Certificate, error) {
	ca, err := x509.ParseCertificate(id.Authority.Certificate)
	if err != nil {
		return nil, err
	}
	key := ed25519.NewKeyFromSeed(id.Seed)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: id.Name}, NotBefore: now.Add(-clockSlack), NotAfter: now.Add(certificateLife),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}, ca, key.Public(), ed25519.NewKeyFromSeed(id.Authority.Seed))
	return &tls.Certificate{Certificate: [][]byte{der, ca.Raw}, PrivateKey: key}, err
}

// verify returns the name and key of a chain that the pinned CA signed.
func verify(chain []*x509.Certificate, pin string) (name, key string, _ error) {
	if len(chain) != 2 || fingerprint(chain[1].Raw) != pin {
		return "", "", errors.New("its certificate is not from this cluster's CA")
	}
	roots := x509.NewCertPool()
	roots.AddCert(chain[1])
	if _, err := chain[0].Verify(x509.VerifyOptions{Roots: roots}); err != nil {
		return "", "", fmt.Errorf("%w; check the clocks", err)
	}
	public, _ := chain[0].PublicKey.(ed25519.PublicKey)
	return chain[0].Subject.CommonName, fingerprint(public), nil
}

// LoadIdentity returns the one in dir, or a zero one.
func LoadIdentity(dir string) (id Identity, err error) {
	path := filepath.Join(dir, identityFile)
	if err := load(path, &id); err != nil || id.Version == 0 {
		return id, err
	}
	if len(id.Seed) != ed25519.SeedSize || id.Joined() && len(id.Authority.Seed) != ed25519.SeedSize {
		return id, fmt.Errorf("%s is damaged", path)
	}
	return id, nil
}

// Save puts the identity in dir.
func (id Identity) Save(dir string) error { return save(filepath.Join(dir, identityFile), id) }

// load leaves v as it is if there is no file.
func load(path string, v any) error {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var head struct{ Version int }
	if json.Unmarshal(data, &head) == nil && head.Version != formatVersion {
		return fmt.Errorf("%s has format version %d, and this release reads version %d; run the release that wrote it, or a newer one",
			path, head.Version, formatVersion)
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

func save(path string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := durable.WriteFile(path, data, 0o600); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(dir))
}
