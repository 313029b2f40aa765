package vault

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/proxy/egress"
)

// The purposes of the node's keys. The first is in PEM, and the second an Ed25519 seed.
const (
	authorityPurpose = "egress-ca"
	signerPurpose    = "callbacks"
)

const signatureLife = 5 * time.Minute

// SystemKey returns the newest key for a purpose. It makes one if there is none
// yet, or if the seal on them can no longer be opened.
func (v *Vault) SystemKey(ctx context.Context, purpose string, generate func() ([]byte, error)) (id string, secret []byte, err error) {
	for _, key := range v.catalog.SystemKeys(purpose) {
		if secret, err := v.Unseal(key); err == nil {
			return key.ID, secret, nil
		}
	}
	secret, err = generate()
	if err != nil {
		return "", nil, err
	}
	id = rand.Text()[:8]
	return id, secret, v.catalog.CreateSystemKey(ctx, catalog.SystemKey{
		ID:      id,
		Purpose: purpose,
		Secret:  v.sealer.Seal(secret, purpose+" "+id),
	})
}

// Unseal returns a key's secret.
func (v *Vault) Unseal(key catalog.SystemKey) ([]byte, error) {
	return v.sealer.Unseal(key.Secret, key.Purpose+" "+key.ID)
}

// RandomKey returns 256 random bits.
func RandomKey() ([]byte, error) {
	key := make([]byte, 32)
	rand.Read(key)
	return key, nil
}

// Authority returns the CA that guests trust.
func (v *Vault) Authority() (*egress.Authority, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.authority != nil {
		return v.authority, nil
	}
	_, stored, err := v.SystemKey(context.Background(), authorityPurpose, egress.NewAuthority)
	if err == nil {
		v.authority, err = egress.OpenAuthority(stored)
	}
	return v.authority, err
}

func (v *Vault) signingKey() (id string, _ ed25519.PrivateKey, _ error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.signer == nil {
		id, seed, err := v.SystemKey(context.Background(), signerPurpose, RandomKey)
		if err != nil {
			return "", nil, err
		}
		v.signerID, v.signer = id, ed25519.NewKeyFromSeed(seed)
	}
	return v.signerID, v.signer, nil
}

// Signer returns what vouches for the bodies that the node posts. The subject says what they are.
func (v *Vault) Signer(issuer, subject string) func(url string, body []byte) (string, error) {
	return func(url string, body []byte) (string, error) {
		id, key, err := v.signingKey()
		if err != nil {
			return "", err
		}
		now := time.Now()
		token := jwt.NewWithClaims(jwt.SigningMethodEdDSA, jwt.MapClaims{
			"iss": issuer, "sub": subject, "aud": url, "iat": now.Unix(), "exp": now.Add(signatureLife).Unix(),
			"body_sha256": fmt.Sprintf("%x", sha256.Sum256(body)),
		})
		token.Header["kid"] = id
		return token.SignedString(key)
	}
}

// PublicKeys returns, as JSON Web Keys, those that a signature can be checked with.
func (v *Vault) PublicKeys() ([]map[string]string, error) {
	id, key, err := v.signingKey()
	if err != nil {
		return nil, err
	}
	public := base64.RawURLEncoding.EncodeToString(key.Public().(ed25519.PublicKey))
	return []map[string]string{{"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "kid": id, "x": public}}, nil
}
