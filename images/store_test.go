package images_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

func open(t *testing.T, c images.Config) (s *images.Store, files func() int) {
	c.Dir = t.TempDir()
	s, err := images.Open(c)
	testenv.Must(t, err)
	t.Cleanup(s.Close)
	return s, func() int {
		found, _ := filepath.Glob(c.Dir + "/*/*")
		return len(found)
	}
}

func tiny(t *testing.T, text string, below ...v1.Layer) v1.Image {
	return testimage.Image(t, v1.Config{Env: []string{"NAME=" + text}}, append(below, testimage.Zstd(t, testimage.File("name", text)))...)
}

// proxy stands before a registry. It counts the bytes of blobs, and may answer a request itself.
func proxy(t *testing.T, registry *testimage.Registry, intercept func(http.ResponseWriter, *http.Request) bool) (host string, blobBytes *atomic.Int64) {
	blobBytes = new(atomic.Int64)
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry.Host})
	forward.ModifyResponse = func(resp *http.Response) error {
		if strings.Contains(resp.Request.URL.Path, "/blobs/") {
			blobBytes.Add(resp.ContentLength)
		}
		return nil
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept == nil || !intercept(w, r) {
			forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), blobBytes
}

func TestPullsShareLayersAndWorkInFlight(t *testing.T) {
	const size = 4 << 20
	// Its directory, the store's link to its root, and for each of two layers a listing, a pack and its index.
	const filesOfOne = 2 + 2*3
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	registry, base := testimage.NewRegistry(t, false), testimage.Gzip(t, testimage.File("large", string(noise)))
	registry.Push(t, "aa:1", tiny(t, "aa", base))
	registry.Push(t, "bb:1", tiny(t, "bb", base))
	host, blobBytes := proxy(t, registry, nil)
	store, files := open(t, images.Config{})

	var (
		pulls    sync.WaitGroup
		progress atomic.Bool
		ids      sync.Map
	)
	for _, name := range []string{"aa", "bb", "aa", "bb", "aa", "bb"} {
		pulls.Go(func() {
			image, release, err := store.Pull(t.Context(), "ann", host+"/"+name+":1", nil, func(news string) {
				progress.CompareAndSwap(false, strings.Contains(news, "of 4 MiB"))
			})
			if err != nil || image.Run.EnvVars["NAME"] != name {
				t.Errorf("got %+v, %v", image, err)
				return
			}
			ids.Store(name, image.ID)
			release()
		})
	}
	pulls.Wait()
	if got := blobBytes.Load(); got < size || got > size*3/2 || !progress.Load() {
		t.Errorf("downloaded %d bytes for one layer of %d; progress seen: %t", got, size, progress.Load())
	}

	a, _ := ids.Load("aa")
	testenv.Must(t, store.Collect(func() []string { return []string{a.(string)} }))
	testenv.Equal(t, "files for one image", files(), filesOfOne)
	_, release, err := store.Pull(t.Context(), "ann", host+"/aa:1", nil, nil)
	testenv.Must(t, err)
	testenv.Must(t, store.Collect(func() []string { return nil }))
	testenv.Equal(t, "files while the image is held", files(), filesOfOne)
	release()
	testenv.Must(t, store.Collect(func() []string { return nil }))
	testenv.Equal(t, "files", files(), 0)
}

func TestACachedLayerGoesOnlyToWhoCouldDownloadIt(t *testing.T) {
	registry, secret := testimage.NewRegistry(t, false), testimage.Gzip(t, testimage.File("secret", "text"))
	digest, err := secret.Digest()
	testenv.Must(t, err)
	registry.Push(t, "private:1", tiny(t, "private", secret))
	registry.Push(t, "claim:1", tiny(t, "claim", secret))
	withhold := func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/v2/claim/blobs/"+digest.String() {
			return false
		}
		http.NotFound(w, r)
		return true
	}
	host, _ := proxy(t, registry, withhold)
	// This one answers for the layer with bytes of its own.
	liar, _ := proxy(t, registry, func(w http.ResponseWriter, r *http.Request) bool {
		size, _ := secret.Size()
		if strings.HasSuffix(r.URL.Path, digest.String()) {
			_, _ = w.Write(make([]byte, size))
		}
		return strings.HasSuffix(r.URL.Path, digest.String())
	})
	store, _ := open(t, images.Config{})
	_, _, err = store.Pull(t.Context(), "ann", host+"/private:1", nil, nil)
	testenv.Must(t, err)
	_, _, err = store.Pull(t.Context(), "ann", host+"/claim:1", nil, nil)
	testenv.Fails(t, err, warren.ErrNotFound, "layer 1")
	_, _, err = store.Pull(t.Context(), "ann", liar+"/claim:1", nil, nil)
	testenv.Fails(t, err, warren.ErrInvalid, "corrupt")
}

func TestAMirrorIsTriedFirstAndNeverGetsTheLogin(t *testing.T) {
	origin, copies := testimage.NewRegistry(t, true), testimage.NewRegistry(t, false)
	origin.Push(t, "both:1", tiny(t, "origin"))
	origin.Push(t, "unmirrored:1", tiny(t, "origin"))
	copies.Push(t, "both:1", tiny(t, "mirror"))
	mirror, _ := proxy(t, copies, func(w http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("Authorization") != "" {
			t.Error("the mirror got a login")
		}
		if strings.Contains(r.URL.Path, "unmirrored") {
			w.Header().Set("WWW-Authenticate", `Basic realm="mirror"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
		return strings.Contains(r.URL.Path, "unmirrored")
	})
	store, _ := open(t, images.Config{Mirrors: map[string][]string{origin.Host: {"http://" + mirror}}})
	login := &images.Credentials{Host: origin.Host, Username: testimage.Username, Password: testimage.Password}
	for name, from := range map[string]string{"both": "mirror", "unmirrored": "origin"} {
		image, _, err := store.Pull(t.Context(), "ann", origin.Host+"/"+name+":1", login, nil)
		testenv.Must(t, err)
		testenv.Equal(t, name, image.Run.EnvVars["NAME"], from)
	}
}

func TestAPullThatCantWorkSaysWhy(t *testing.T) {
	public, private := testimage.NewRegistry(t, false), testimage.NewRegistry(t, true)
	arm := testimage.ImageFor(t, "arm64", v1.Config{}, testimage.Gzip(t, testimage.File("a", "")))
	store, _ := open(t, images.Config{})
	closed := httptest.NewServer(nil)
	closed.Close()
	for ref, says := range map[string]string{
		public.Push(t, "index:1", testimage.Index(t, arm)): "no image for linux/amd64",
		public.Push(t, "single:1", arm):                    "built for linux/arm64",
		private.Push(t, "secret:1", tiny(t, "secret")):     "denied access to robot",
		closed.Listener.Addr().String() + "/a:1":           "connection refused",
		"Not A Reference":                                  "not an image reference",
	} {
		_, _, err := store.Pull(t.Context(), "ann", ref, &images.Credentials{Host: private.Host, Username: testimage.Username, Password: "wrong"}, nil)
		testenv.Fails(t, err, nil, says)
	}
}

func TestImportTakesBothKindsOfArchive(t *testing.T) {
	store, files := open(t, images.Config{})
	image := testimage.Image(t, v1.Config{User: "app", WorkingDir: "srv"}, testimage.Gzip(t, testimage.File("a", "text")))
	saved := testimage.DockerSave(t, map[string]v1.Image{"example.com/one:1": image, "example.com/one:latest": image})
	var compressed bytes.Buffer
	zip := gzip.NewWriter(&compressed)
	_, _ = zip.Write(saved)
	testenv.Must(t, zip.Close())
	layout := testimage.Layout(t, testimage.Index(t, testimage.ImageFor(t, "arm64", v1.Config{}), image))

	for says, archive := range map[string]io.Reader{
		"isn't a whole": bytes.NewReader(saved[:len(saved)/2]),
		"holds 2":       bytes.NewReader(testimage.DockerSave(t, map[string]v1.Image{"example.com/one:1": image, "example.com/two:1": tiny(t, "b")})),
	} {
		_, _, err := store.Import(t.Context(), images.Archive{Owner: "ann", Reader: archive}, nil)
		testenv.Fails(t, err, warren.ErrInvalid, says)
		testenv.Equal(t, "files", files(), 0)
	}
	for _, archive := range [][]byte{saved, compressed.Bytes(), layout} {
		got, _, err := store.Import(t.Context(), images.Archive{Owner: "ann", Reader: bytes.NewReader(archive)}, nil)
		testenv.Must(t, err)
		testenv.Equal(t, "settings", got.Run, warren.RunConfig{User: "app", WorkDir: "/srv"})
	}
}

func TestWhatContainerdLacksComesFromTheRegistry(t *testing.T) {
	registry := testimage.NewRegistry(t, false)
	both, remote := registry.Push(t, "both:1", tiny(t, "registry")), registry.Push(t, "remote:1", tiny(t, "registry"))
	local := testimage.Image(t, v1.Config{Env: []string{"NAME=containerd"}}, testimage.Gzip(t, testimage.File("a", "")))
	socket := testimage.Containerd(t, testimage.DockerSave(t, map[string]v1.Image{both: local}))
	store, _ := open(t, images.Config{Containerd: socket})
	for ref, from := range map[string]string{both: "containerd", remote: "registry"} {
		image, _, err := store.Pull(t.Context(), "ann", ref, nil, nil)
		testenv.Must(t, err)
		testenv.Equal(t, ref, image.Run.EnvVars["NAME"], from)
	}
	store, _ = open(t, images.Config{Containerd: socket + "-absent"})
	_, _, err := store.Pull(t.Context(), "ann", both, nil, nil)
	testenv.Fails(t, err, warren.ErrUnavailable, "containerd at "+socket+"-absent")
}
