package control

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/gate"
	"github.com/warren-sandbox/warren/control/internal/seal"
	"github.com/warren-sandbox/warren/control/vault"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// Users keep download links for as long as their sandboxes last.
func TestATokenOfVersion1OpensWhole(t *testing.T) {
	const stored = "eyJhbGciOiJIUzI1NiIsImtpZCI6ImsiLCJ0eXAiOiJKV1QifQ.eyJzdWIiOiJiIiwiYXVkIjpbImRvd25sb2FkIl0sImV4cCI6NDAwMDAwMDAwMCwibGluayI6ImwiLCJwb3J0Ijo4MCwia2VlcF9ob3N0Ijp0cnVlLCJwYXRoIjoiL2EiLCJ0eXBlIjoidGV4dC9jc3YiLCJpbmxpbmUiOnRydWV9.OxF3YMtvHeQbFdblhcGljfqBq0VrVQyLra6X4gswTgI"
	ctx, dir := t.Context(), t.TempDir()
	cat, err := catalog.Open(ctx, catalog.Config{Dir: dir, Node: "n"})
	testenv.Must(t, err)
	defer cat.Close()
	sealer, err := seal.Open(filepath.Join(dir, gate.SealKeyFile))
	testenv.Must(t, err)
	testenv.Must(t, errors.Join(
		cat.CreateSystemKey(ctx, catalog.SystemKey{ID: "k", Purpose: "tokens", Secret: sealer.Seal([]byte("secret"), "tokens k")}),
		cat.CreateSnapshot(ctx, catalog.Snapshot{Snapshot: warren.Snapshot{ID: "s"}}),
		cat.CreateSandbox(ctx, catalog.Sandbox{Sandbox: warren.Sandbox{ID: "b", SnapshotID: "s"}, Links: []catalog.Link{{ID: "l"}}}),
	))
	c := &Control{catalog: cat, gate: &gate.Gate{Vault: vault.New(cat, sealer)}}
	said, err := c.verify(stored, forDownload)
	testenv.Must(t, err)
	again, err := c.sign(ctx, said)
	testenv.Must(t, err)
	testenv.Equal(t, "the token", again, stored)
}
