package api

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/sandbox"
)

// fakeNode runs nothing, so that the rules of the API can be tested quickly.
type fakeNode struct {
	control.Node
	catalog *catalog.Catalog
}

func (fakeNode) Replicated() (int64, int64)                                    { return 0, 0 }
func (fakeNode) Fits(warren.Shape) error                                       { return nil }
func (fakeNode) Collect()                                                      {}
func (fakeNode) Prepare(context.Context, catalog.Snapshot, warren.Shape) error { return nil }
func (n fakeNode) Delete(ctx context.Context, id string) error {
	return n.catalog.DeleteSandbox(ctx, id)
}

func (fakeNode) DiskRoom(int64) error                                                     { return nil }
func (fakeNode) PrepareFor(context.Context, string, catalog.Snapshot, warren.Shape) error { return nil }

func (fakeNode) Usage(sb sandbox.Record) (warren.SandboxUsage, bool) {
	return warren.SandboxUsage{ID: sb.ID, Name: sb.Name}, true
}

func (n fakeNode) Create(ctx context.Context, sb sandbox.Record) (sandbox.Record, error) {
	return sb, n.catalog.CreateSandbox(ctx, sb)
}

func (n fakeNode) Wait(ctx context.Context, id string) (sandbox.Record, error) {
	return n.catalog.ApplyToSandbox(ctx, id, sandbox.Started{})
}

func (fakeNode) LoadImage(_ context.Context, src node.ImageSource, _ func(string)) (images.Image, func(), error) {
	if strings.Contains(src.Ref, "broken") {
		return images.Image{}, nil, errors.New("it is broken")
	}
	return images.Image{ID: "image"}, func() {}, nil
}

// caller makes requests with one key.
type caller struct {
	t       *testing.T
	handler http.Handler
	key     string
	catalog *catalog.Catalog
	gate    *outbound.EgressPolicy
	ops     *control.Services
	cluster *cluster.Cluster
}

func newAdmin(t *testing.T, publicURL string) caller {
	return newAdminUnder(t, publicURL, outbound.Warn)
}

func newAdminUnder(t *testing.T, publicURL string, mode outbound.Mode) caller {
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	c, err := cluster.Open(t.Context(), cluster.Config{Dir: dir, Name: "n", Log: log})
	testenv.Must(t, err)
	t.Cleanup(c.Close)
	cat := c.Catalog
	g, err := outbound.Open(outbound.Config{Catalog: cat, Lease: c, Dir: dir, RuleOfTwo: mode, EventBytes: 1 << 20, Log: log})
	testenv.Must(t, err)
	t.Cleanup(g.Close)
	ops, err := control.New(t.Context(), control.Config{
		Catalog: cat, Cluster: c, EgressPolicy: g, Node: fakeNode{catalog: cat}, Dir: dir, Default: warren.Shape{VCPUs: 1, MemBytes: 1 << 30, FSCapacityBytes: 1 << 30}, Log: log,
	})
	testenv.Must(t, err)
	t.Cleanup(ops.Close)
	key, err := os.ReadFile(filepath.Join(dir, control.AdminKeyFile))
	testenv.Must(t, err)
	return caller{t, New(Config{Control: ops, Cluster: c, PublicURL: publicURL, Closing: t.Context(), Log: log}), strings.TrimSpace(string(key)), cat, g, ops, c}
}

func (c caller) member(user string) caller {
	c.key = c.expect(201, "POST /v1/keys", `{"user":"`+user+`"}`)["key"].(string)
	return c
}

// expect checks a reply's status and what it says. A path with no first slash is under the prefix.
func (c caller) expect(status int, route, body string, says ...string) (reply map[string]any) {
	c.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	if !strings.HasPrefix(path, "/") {
		path = prefix + "/" + path
	}
	req, rec := httptest.NewRequest(method, path, strings.NewReader(body)), httptest.NewRecorder()
	req.Header.Set("X-Api-Key", c.key)
	c.handler.ServeHTTP(rec, req)
	if rec.Code != status {
		c.t.Fatalf("%s %s: got %d %s, want %d", route, body, rec.Code, rec.Body, status)
	}
	testenv.Contains(c.t, rec.Body.String(), says...)
	_ = json.Unmarshal(rec.Body.Bytes(), &reply)
	return reply
}

// build returns a snapshot's id once it is ready or has failed.
func (c caller) build(body string) string {
	c.t.Helper()
	id := c.expect(201, "POST snapshots", body)["id"].(string)
	testenv.Eventually(c.t, "the build has ended", func() bool { return c.expect(200, "GET snapshots/"+id, "")["status"] != "building" })
	return id
}
