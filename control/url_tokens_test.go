package control

import (
	"encoding/base64"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/internal/seal"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/control/vault"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/sandbox"
)

const tokenV1 = "eyJhbGciOiJIUzI1NiIsImtpZCI6ImsiLCJ0eXAiOiJKV1QifQ.eyJzdWIiOiJiIiwiYXVkIjpbImRvd25sb2FkIl0sImV4cCI6NDAwMDAwMDAwMCwibGluayI6ImwiLCJwb3J0Ijo4MCwia2VlcF9ob3N0Ijp0cnVlLCJwYXRoIjoiL2EiLCJ0eXBlIjoidGV4dC9jc3YiLCJpbmxpbmUiOnRydWV9.OxF3YMtvHeQbFdblhcGljfqBq0VrVQyLra6X4gswTgI"

// issuer returns a signer that has the key and the link of tokenV1.
func issuer(t testing.TB) *tokenSigner {
	ctx, dir := t.Context(), t.TempDir()
	cat, err := catalog.Open(ctx, catalog.Config{Dir: dir, Node: "n"})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = cat.Close() })
	sealer, err := seal.Open(filepath.Join(dir, outbound.SealKeyFile))
	testenv.Must(t, err)
	testenv.Must(t, errors.Join(
		cat.CreateSystemKey(ctx, catalog.SystemKey{ID: "k", Purpose: "tokens", Secret: sealer.Seal([]byte("secret"), "tokens k")}),
		cat.CreateSnapshot(ctx, catalog.Snapshot{Snapshot: warren.Snapshot{ID: "s"}}),
		cat.CreateKey(ctx, catalog.Key{Key: warren.Key{ID: "maker", User: "u"}}),
		cat.CreateSandbox(ctx, sandbox.Record{ID: "b", Spec: sandbox.Spec{SnapshotID: "s"}, Access: sandbox.Access{Links: []sandbox.Link{{ID: "l", CreatedBy: "u"}}}}),
	))
	return &tokenSigner{catalog: cat, vault: vault.New(cat, sealer), keys: &Keys{catalog: cat}}
}

// Users keep download links for as long as their sandboxes last.
func TestATokenOfVersion1OpensWhole(t *testing.T) {
	c := issuer(t)
	granted, err := c.verify(tokenV1, forDownload)
	testenv.Must(t, err)
	again, err := c.sign(t.Context(), granted)
	testenv.Must(t, err)
	testenv.Equal(t, "the token", again, tokenV1)
}

func FuzzToken(f *testing.F) {
	c, parts := issuer(f), strings.Split(tokenV1, ".")
	f.Add(tokenV1)
	for _, header := range []string{`{"alg":"none","kid":"k"}`, `{"alg":"HS256","kid":{}}`} {
		f.Add(base64.RawURLEncoding.EncodeToString([]byte(header)) + "." + parts[1] + ".")
	}
	f.Fuzz(func(t *testing.T, token string) {
		if _, err := c.verify(token, forDownload); err != nil {
			testenv.Fails(t, err, warren.ErrUnauthenticated)
		} else if !strings.HasPrefix(token, parts[0]+"."+parts[1]+".") {
			t.Error("it passes, and says what was never signed")
		}
		_, err := c.verify(token, forService)
		testenv.Fails(t, err, warren.ErrUnauthenticated)
	})
}
