package control

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/vault"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	tokenPurpose = "tokens"
	// The audiences keep a token of one kind from serving as another.
	forService  = "service"
	forDownload = "download"
)

// tokenSigner signs and checks the tokens in service URLs and download URLs.
type tokenSigner struct {
	catalog *catalog.Catalog
	vault   *vault.Vault

	keys *Keys

	checked checkedTokens
}

// claims are what a token says. Users keep tokens, so these are a stored format:
// a field may be added, and none given another meaning. The subject is a sandbox.
type claims struct {
	jwt.RegisteredClaims
	Link string `json:"link"`

	Port     int  `json:"port,omitempty"`
	KeepHost bool `json:"keep_host,omitempty"`

	Path        string `json:"path,omitempty"`
	ContentType string `json:"type,omitempty"`
	Inline      bool   `json:"inline,omitempty"`
}

func (c claims) expired() bool { return c.ExpiresAt != nil && !time.Now().Before(c.ExpiresAt.Time) }

func (ts *tokenSigner) sign(ctx context.Context, granted claims) (string, error) {
	id, secret, err := ts.vault.SystemKey(ctx, tokenPurpose, vault.RandomKey)
	if err != nil {
		return "", err
	}
	token := jwt.NewWithClaims(jwt.SigningMethodHS256, granted)
	token.Header["kid"] = id
	return token.SignedString(secret)
}

// checked is a token whose signature was good.
type checked struct {
	sum     [sha256.Size]byte
	granted claims
}

// checkedTokens has recent ones, each in the place that its digest begins with.
type checkedTokens [256]atomic.Pointer[checked]

// parse returns what a token says, if it is ours and in date.
func (ts *tokenSigner) parse(token, audience string) (granted claims, err error) {
	sum := sha256.Sum256([]byte(audience + " " + token))
	place := &ts.checked[sum[0]]
	if known := place.Load(); known != nil && known.sum == sum && !known.granted.expired() {
		return known.granted, nil
	}
	_, err = jwt.ParseWithClaims(token, &granted, func(t *jwt.Token) (any, error) {
		for _, key := range ts.catalog.SystemKeys(tokenPurpose) {
			if key.ID == t.Header["kid"] {
				return ts.vault.Unseal(key)
			}
		}
		return nil, jwt.ErrTokenUnverifiable
	}, jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Name}), jwt.WithAudience(audience))
	if err == nil {
		place.Store(&checked{sum, granted})
	}
	return granted, err
}

// verify is parse for a token that must not be revoked either.
func (ts *tokenSigner) verify(token, audience string) (claims, error) {
	granted, err := ts.parse(token, audience)
	switch {
	case errors.Is(err, jwt.ErrTokenExpired):
		return granted, warren.Errorf(warren.ErrUnauthenticated, "the token has expired; get a new URL")
	case err != nil:
		return granted, warren.Errorf(warren.ErrUnauthenticated,
			"the token is not one that this Warren made for a %s; check that it is whole", audience)
	}
	return granted, ts.checkLink(granted)
}

var errTokenRevoked = warren.Errorf(warren.ErrUnauthenticated, "the token or the key that made it has been revoked, or its sandbox deleted")

// checkLink returns an error once a token has been revoked. It ignores expiry, which ends no request that is open.
func (ts *tokenSigner) checkLink(granted claims) error {
	links := ts.catalog.PeekSandbox(granted.Subject).Links
	i := slices.IndexFunc(links, func(l sandbox.Link) bool { return l.ID == granted.Link })
	if i < 0 || ts.keys.linkRevoked(links[i]) {
		return errTokenRevoked
	}
	return nil
}
