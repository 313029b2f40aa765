package e2e

import (
	"slices"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

func TestTheCacheIsBoundedAndWhatItDropsComesBack(t *testing.T) {
	t.Parallel()
	n := ownNode(t, t.TempDir())
	u, registry := newUser(t, n), testimage.NewRegistry(t, true)
	c, admin := u.cli(), cli{t, t.TempDir(), []string{"WARREN_DATA_DIR=" + n.DataDir()}}
	base := testimage.Gzip(t, testimage.BusyBox(t, "sh", "cat")...)
	push := func(name, says string) string {
		return registry.Push(t, name+":1", testimage.Image(t, v1.Config{}, base, testimage.Gzip(t, testimage.File("which", says))))
	}
	// held lists the kinds of thing that the node holds for each image's snapshot.
	held := func(snapshot string) (kinds []string) {
		for _, item := range decode[warren.Storage](t, admin.ok("df", "--json")).Items {
			if item.Name == snapshot {
				kinds = append(kinds, item.Kind)
			}
		}
		slices.Sort(kinds)
		return kinds
	}

	c.run(0, testimage.Password, "registry", "add", "work", registry.Host, testimage.Username)
	c.write("images.txt", "\ufeff# to fetch\r\n"+push("idle", "idle")+"\r\n\r\n"+push("used", "used")+" # in use\r\n"+registry.Host+"/absent:1\r\n")
	stdout, stderr := c.run(1, "", "prefetch", "--file", "images.txt", "--registry", "work", "--evictable", "--json")
	contains(t, stderr, "[1/3] ", "[3/3] ", "1 of 3 images failed")
	fetched := decode[[]struct{ Snapshot, Error string }](t, stdout)
	idle, used := fetched[0].Snapshot, fetched[1].Snapshot
	contains(t, fetched[2].Error, "the registry doesn't have it")
	testenv.Equal(t, "after a prefetch", held(idle), []string{"image"})
	c.ok("snapshot", "create", "kept", "--image", push("kept", "kept"), "--registry", "work")
	c.run(0, testimage.Password, "registry", "add", "brief", registry.Host, testimage.Username)
	c.ok("snapshot", "create", "orphan", "--image", push("orphan", "orphan"), "--registry", "brief", "--evictable")
	c.ok("registry", "rm", "brief")
	c.run(0, testimage.Password, "registry", "add", "later", registry.Host, testimage.Username)
	c.ok("snapshot", "create", "lost", "--image", push("lost", "lost"), "--registry", "later", "--evictable")
	sb := u.create(client.SandboxSpec{Snapshot: used})
	must(t, u.StopSandbox(t.Context(), sb.ID))
	contains(t, admin.ok("df"), "sandbox", "template", "layer", "if nothing were shared", "The cache holds")
	c.refuses(1, "only an admin", "df")

	must(t, n.AwaitReady(t.Context()))
	must(t, n.Restart(t.Context(), "--cache-size", "1B"))
	testenv.Eventually(t, "the cache holds only the image that can't be pulled again", func() bool {
		storage := decode[warren.Storage](t, admin.ok("df", "--json"))
		i := slices.IndexFunc(storage.Items, func(item warren.StorageItem) bool { return item.Name == "orphan" && item.Kind == "image" })
		return i >= 0 && storage.CacheBytes > 0 && storage.CacheBytes < storage.Items[i].Bytes
	})
	testenv.Equal(t, "what is left", [][]string{held(idle), held(used), held("kept"), held(warren.DefaultSnapshot)}, [][]string{nil, {"image"}, {"image"}, {"image", "template"}})

	// The tag has moved on, and the snapshot must not.
	push("idle", "replaced")
	testenv.Equal(t, "an evicted image", u.sh(u.create(client.SandboxSpec{Snapshot: idle}), "cat /which"), "idle")

	c.ok("registry", "rm", "later")
	_, err := u.CreateSandbox(t.Context(), client.SandboxSpec{Snapshot: "lost"})
	fails(t, err, nil, "image")
	u.expect("GET", prefix+"/snapshots/lost", "", 200, `"status":"failed"`, "can't be pulled again")
}
