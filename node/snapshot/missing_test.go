package snapshot

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

type noPeers struct{ Peers }

func (noPeers) Arrived(string) {}

func TestASnapshotIsReadyOnlyWhileItsImageCanBeHad(t *testing.T) {
	ctx, registry := t.Context(), testimage.NewRegistry(t, false)
	var emptied atomic.Bool
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry.Host})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if emptied.Load() {
			http.NotFound(w, r)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	defer front.Close()
	cat, err := catalog.Open(ctx, catalog.Config{Dir: t.TempDir()})
	testenv.Must(t, err)
	defer cat.Close()
	disks, err := images.Open(images.Config{Dir: t.TempDir()})
	testenv.Must(t, err)
	defer disks.Close()
	store, err := Open(ctx, Config{
		Dir: t.TempDir(), Catalog: cat, Images: disks, Peers: noPeers{}, Grew: func() {}, Log: slog.New(slog.DiscardHandler),
		Login: func(catalog.Snapshot) (*images.Credentials, error) { return nil, nil },
	})
	testenv.Must(t, err)
	defer store.Close()

	// Each has been evicted, "kept" by a release in which that was the default.
	names := []string{"kept", "evictable"}
	for _, name := range names {
		registry.Push(t, name+":1", testimage.Image(t, v1.Config{}, testimage.Gzip(t, testimage.File("name", name))))
		ref := front.Listener.Addr().String() + "/" + name + ":1"
		image, release, err := disks.Pull(ctx, "ann", ref, nil, nil)
		testenv.Must(t, err)
		release()
		disks.Drop(image.ID)
		testenv.Must(t, cat.CreateSnapshot(ctx, catalog.Snapshot{Image: image.ID, Packs: []catalog.PackShare{catalog.PackShare(image.Packs[0])}, Snapshot: warren.Snapshot{
			ID: name, Name: name, Status: warren.SnapshotReady, DockerImage: ref, ImageDigest: image.Digest, Evictable: name == "evictable",
		}}))
	}
	// This capture's node was lost before it was stored, so it has only the image that it was to lie on.
	base := registry.Push(t, "base:1", testimage.Image(t, v1.Config{}, testimage.Gzip(t, testimage.File("name", "base"))))
	image, release, err := disks.Pull(ctx, "ann", base, nil, nil)
	testenv.Must(t, err)
	release()
	testenv.Must(t, cat.CreateSnapshot(ctx, catalog.Snapshot{Image: image.ID, BuildTag: "latest", Snapshot: warren.Snapshot{
		ID: "unfinished", Name: "unfinished", Status: warren.SnapshotFailed, SourceSandboxID: "gone",
	}}))
	watchUntil := func(status warren.SnapshotStatus) (now []catalog.Snapshot) {
		watching, stop := context.WithCancel(ctx)
		var watcher sync.WaitGroup
		watcher.Go(func() { store.WatchImages(watching, func(int64) bool { return true }) })
		defer watcher.Wait()
		defer stop()
		for _, name := range names {
			var s catalog.Snapshot
			testenv.Eventually(t, name+" is "+string(status), func() bool {
				s, _ = cat.Snapshot(name)
				return s.Status == status
			})
			now = append(now, s)
		}
		return now
	}

	emptied.Store(true)
	for _, s := range watchUntil(warren.SnapshotFailed) {
		testenv.Contains(t, s.StatusMessage, "no node has its image", "can't be pulled again")
	}
	emptied.Store(false)
	for _, s := range watchUntil(warren.SnapshotReady) {
		testenv.Equal(t, "its message, and whether the node has its image", []any{s.StatusMessage, store.has(s)}, []any{"", s.Name == "kept"})
	}
	unfinished, err := cat.Snapshot("unfinished")
	testenv.Must(t, err)
	testenv.Equal(t, "the status of a capture that was never stored", unfinished.Status, warren.SnapshotFailed)
}
