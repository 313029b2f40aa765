package e2e

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"go.yaml.in/yaml/v3"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

func TestASandboxIsPrivateToItsCreator(t *testing.T) {
	n := commonNode(t)
	owner, stranger := newUser(t, n), newUser(t, n)
	sb := owner.create(client.SandboxSpec{Name: "mine"})

	var api struct{ Paths map[string]map[string]any }
	must(t, yaml.Unmarshal([]byte(stranger.call("GET", "/openapi.yaml", "").body), &api))
	routes := []string{"GET " + prefix + "/{id}/commands/x"}
	for path, methods := range api.Paths {
		for method := range methods {
			if method != "parameters" && strings.HasPrefix(path, prefix) && (strings.Contains(path, "{box}") || strings.Contains(path, "{id}")) {
				routes = append(routes, strings.ToUpper(method)+" "+path)
			}
		}
	}
	if len(routes) < 20 {
		t.Fatalf("found only these routes: %v", routes)
	}
	for _, route := range routes {
		method, path, _ := strings.Cut(route, " ")
		for _, path := range []string{path, strings.TrimPrefix(path, "/api")} {
			for _, ref := range []string{sb.ID, sb.Name} {
				r := stranger.expect(method, strings.NewReplacer("{box}", ref, "{id}", sb.ID).Replace(path), "malformed", 404)
				if method != "HEAD" {
					contains(t, r.body, "you have no sandbox")
				}
			}
		}
	}
	stranger.expect("POST", prefix+"/boxes/batch-delete", `{"names":["`+sb.ID+`"]}`, 200, `"deleted":[]`)
	stranger.expect("GET", prefix+"/boxes", "", 200, `"items":[]`, `"sandboxes":[]`)
	stranger.expect("GET", prefix+"/boxes?all=true", "", 403, "admin")

	theirs := stranger.create(client.SandboxSpec{Name: "mine"})
	owner.expect("POST", prefix+"/boxes", `{"name":"mine"}`, 409, "already have")

	all, err := n.Admin.Sandboxes(t.Context(), client.Filter{AllUsers: true, NameContains: "mine"})
	must(t, err)
	testenv.Equal(t, "what an admin lists", len(all), 2)
	_, err = n.Admin.Run(t.Context(), sb.ID, client.Command{Line: "true"})
	fails(t, err, warren.ErrForbidden, "private")
	must(t, n.Admin.DeleteSandbox(t.Context(), theirs.ID))
	testenv.Equal(t, "status", owner.status(sb), warren.SandboxReady)
}

func TestPrivateImagesAndSnapshots(t *testing.T) {
	n := commonNode(t)
	owner, stranger, registry := newUser(t, n), newUser(t, n), testimage.NewRegistry(t, true)
	ref := registry.Push(t, "secret:1", testimage.Image(t, v1.Config{}, testimage.Gzip(t, testimage.BusyBox(t, "sh")...)))
	login, err := owner.CreateRegistry(t.Context(), client.RegistrySpec{Name: "work", URL: registry.Host, Username: testimage.Username, Password: testimage.Password})
	must(t, err)
	snapshot, err := owner.snapshot(client.SnapshotSpec{Name: "secret", Image: ref, RegistryID: login.ID})
	must(t, err)

	// The node has the image now, and still asks the registry.
	_, err = stranger.snapshot(client.SnapshotSpec{Name: "stolen", Image: ref})
	fails(t, err, nil, "denied access")
	_, err = stranger.CreateSnapshot(t.Context(), client.SnapshotSpec{Name: "stolen", Image: ref, RegistryID: login.ID})
	fails(t, err, warren.ErrInvalid, "you have no registry")
	for _, name := range []string{snapshot.ID, "secret"} {
		_, err = stranger.CreateSandbox(t.Context(), client.SandboxSpec{Snapshot: name})
		fails(t, err, warren.ErrNotFound)
		fails(t, stranger.DeleteSnapshot(t.Context(), name), warren.ErrNotFound)
	}

	_, err = owner.UpdateSnapshot(t.Context(), "secret", client.SnapshotUpdate{Shared: new(true)})
	must(t, err)
	stranger.sh(stranger.create(client.SandboxSpec{Snapshot: "secret"}), "true")
	fails(t, stranger.DeleteSnapshot(t.Context(), "secret"), warren.ErrForbidden)

	must(t, filepath.WalkDir(filepath.Join(n.DataDir(), "catalog"), func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		for _, secret := range []string{testimage.Password, owner.key, n.AdminKey} {
			if bytes.Contains(data, []byte(secret)) || strings.Contains(n.Log(), secret) {
				t.Errorf("a secret is in %s or in the log", path)
			}
		}
		return err
	}))
}
