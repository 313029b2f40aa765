package images_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

// reset ends a request's connection at once.
func reset(t *testing.T, w http.ResponseWriter) {
	conn, _, err := http.NewResponseController(w).Hijack()
	testenv.Must(t, err)
	testenv.Must(t, conn.(*net.TCPConn).SetLinger(0))
	testenv.Must(t, conn.Close())
}

func TestAPullOutlastsARegistryThatFailsEachRequestOnce(t *testing.T) {
	registry, layer := testimage.NewRegistry(t, true), layerOf("app", 1)
	registry.Push(t, "app:1", imageOf(t, layer))
	for _, status := range []int{0, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			var failed sync.Map
			host, _ := proxy(t, registry, func(w http.ResponseWriter, r *http.Request) bool {
				_, before := failed.LoadOrStore(r.Method+r.URL.Path, true)
				if !before && status == 0 {
					reset(t, w)
				} else if !before {
					w.WriteHeader(status)
				}
				return !before
			})
			store, _ := open(t, images.Config{})
			login := &images.Credentials{Host: host, Username: testimage.Username, Password: testimage.Password}
			image, _, err := store.Pull(t.Context(), "ann", host+"/app:1", login, nil)
			testenv.Must(t, err)
			holds(t, store, image.RootDisk, layer)
		})
	}
}

func TestAPullWaitsForAsLongAsItIsToldOrSaysWhenToReturn(t *testing.T) {
	t.Parallel()
	registry := testimage.NewRegistry(t, false)
	registry.Push(t, "soon:1", tiny(t, "soon"))
	var early atomic.Int32
	opens := time.Now().Add(2 * time.Second).Truncate(time.Second)
	host, _ := proxy(t, registry, func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case strings.Contains(r.URL.Path, "late"):
			w.Header().Set("Retry-After", "21600")
		case time.Now().Before(opens):
			early.Add(1)
			w.Header().Set("Retry-After", opens.UTC().Format(http.TimeFormat))
		default:
			return false
		}
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	})
	store, _ := open(t, images.Config{})
	_, _, err := store.Pull(t.Context(), "ann", host+"/soon:1", nil, nil)
	testenv.Must(t, err)
	if early.Load() > 1 {
		t.Errorf("%d requests came before the time that the registry named", early.Load())
	}
	_, _, err = store.Pull(t.Context(), "ann", host+"/late:1", nil, nil)
	testenv.Fails(t, err, warren.ErrUnavailable, "429 Too Many Requests", "try again in 6h0m0s")
}

func TestALayerGoesOnFromWhereItBrokeOff(t *testing.T) {
	t.Parallel()
	registry, layer := testimage.NewRegistry(t, false), layerOf("app", 1, 2, 3, 4)
	registry.Push(t, "app:1", imageOf(t, layer))
	var (
		sent   atomic.Int64
		breaks atomic.Int32
	)
	host, _ := proxy(t, registry, func(w http.ResponseWriter, r *http.Request) bool {
		request := r.Clone(r.Context())
		request.URL.Scheme, request.URL.Host, request.RequestURI = "http", registry.Host, ""
		resp, err := http.DefaultTransport.RoundTrip(request)
		testenv.Must(t, err)
		defer resp.Body.Close()
		if resp.ContentLength < mib {
			return false
		}
		w.Header()["Content-Range"], w.Header()["Content-Length"] = resp.Header["Content-Range"], resp.Header["Content-Length"]
		w.WriteHeader(resp.StatusCode)
		n, _ := io.CopyN(w, resp.Body, mib)
		sent.Add(n)
		// A reset can drop what has yet to be read.
		time.Sleep(100 * time.Millisecond)
		breaks.Add(1)
		reset(t, w)
		return true
	})
	store, _ := open(t, images.Config{})
	image, _, err := store.Pull(t.Context(), "ann", host+"/app:1", nil, nil)
	testenv.Must(t, err)
	holds(t, store, image.RootDisk, layer)
	if breaks.Load() < 3 || sent.Load() > 8*mib {
		t.Errorf("the layer took %d bytes, over %d connections that broke", sent.Load(), breaks.Load())
	}
}

func TestACachedImageTakesOneHeadByTagAndNoRequestByDigest(t *testing.T) {
	registry := testimage.NewRegistry(t, false)
	registry.Push(t, "app:1", tiny(t, "app"))
	requests := make(chan string, 100)
	host, _ := proxy(t, registry, func(_ http.ResponseWriter, r *http.Request) bool {
		requests <- r.Method
		return false
	})
	store, _ := open(t, images.Config{})
	pull := func(owner, ref string) (image images.Image, methods []string) {
		image, _, err := store.Pull(t.Context(), owner, host+"/app"+ref, nil, nil)
		testenv.Must(t, err)
		for len(requests) > 0 {
			methods = append(methods, <-requests)
		}
		return image, methods
	}
	first, _ := pull("ann", ":1")
	byTag, methods := pull("ann", ":1")
	testenv.Equal(t, "by tag", []any{byTag, methods}, []any{first, []string{"HEAD"}})
	for _, ref := range []string{"@" + first.Digest, ":1@" + first.Digest} {
		byDigest, methods := pull("ann", ref)
		testenv.Equal(t, "by digest", []any{byDigest, len(methods)}, []any{first, 0})
	}
	_, methods = pull("bob", "@"+first.Digest)
	testenv.Equal(t, "another user's requests, for the manifest, the configuration and a byte", methods, []string{"HEAD", "GET", "GET", "GET"})
}

func TestTheRefusalOfARegistrysStorageIsNoBadLogin(t *testing.T) {
	t.Parallel()
	registry := testimage.NewRegistry(t, false)
	registry.Push(t, "blocked:1", tiny(t, "blocked"))
	registry.Push(t, "expired:1", tiny(t, "expired"))
	var refused sync.Map
	storage, _ := proxy(t, registry, func(w http.ResponseWriter, r *http.Request) bool {
		_, before := refused.LoadOrStore(r.URL.Path, true)
		refuses := !before || strings.Contains(r.URL.Path, "blocked")
		if refuses {
			w.WriteHeader(http.StatusForbidden)
		}
		return refuses
	})
	host, _ := proxy(t, registry, func(w http.ResponseWriter, r *http.Request) bool {
		isBlob := strings.Contains(r.URL.Path, "/blobs/")
		if isBlob {
			http.Redirect(w, r, "http://"+storage+r.URL.Path+"?signature=private", http.StatusTemporaryRedirect)
		}
		return isBlob
	})
	store, _ := open(t, images.Config{})
	_, _, err := store.Pull(t.Context(), "ann", host+"/expired:1", nil, nil)
	testenv.Must(t, err)
	_, _, err = store.Pull(t.Context(), "ann", host+"/blocked:1", nil, nil)
	testenv.Fails(t, err, warren.ErrUnavailable, "its storage at "+storage+" answered 403")
	if strings.Contains(err.Error(), "login") || strings.Contains(err.Error(), "signature") {
		t.Errorf("the error blames a login, or has the signed URL: %v", err)
	}
}

func TestACredentialHelperIsAskedAtEachPullThatHasNoLogin(t *testing.T) {
	registry, bin := testimage.NewRegistry(t, true), t.TempDir()
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	helper := func(script string) {
		testenv.Must(t, os.WriteFile(filepath.Join(bin, "docker-credential-test"), []byte("#!/bin/sh\n"+script), 0o700))
	}
	answers := func(password string) {
		helper(fmt.Sprintf(`[ "$1 $(cat)" = "get %s" ] && echo '{"Username":"%s","Secret":"%s"}'`, registry.Host, testimage.Username, password))
	}
	config := images.Config{Dir: t.TempDir(), Helpers: map[string]string{registry.Host: "test"}}
	_, err := images.Open(config)
	testenv.Fails(t, err, warren.ErrInvalid, "--credential-helper", "docker-credential-test")
	answers("expired")
	store, _ := open(t, config)
	ref := registry.Push(t, "app:1", tiny(t, "app"))
	pull := func(login *images.Credentials) error {
		_, _, err := store.Pull(t.Context(), "ann", ref, login, nil)
		return err
	}

	testenv.Fails(t, pull(nil), warren.ErrForbidden, "the node's login, from docker-credential-test")
	answers(testimage.Password)
	testenv.Must(t, pull(nil))
	testenv.Fails(t, pull(&images.Credentials{Host: registry.Host, Username: "own", Password: "wrong"}), warren.ErrForbidden, "denied access to own")
	helper("echo the operators secret; exit 1")
	err = pull(nil)
	testenv.Fails(t, err, warren.ErrUnavailable, "docker-credential-test failed")
	testenv.Equal(t, "whether the error has what it printed", strings.Contains(err.Error(), "secret"), false)
}

func TestAHelpersIdentityTokenIsExchangedForAnAccessToken(t *testing.T) {
	registry, bin := testimage.NewRegistry(t, false), t.TempDir()
	registry.Push(t, "app:1", tiny(t, "app"))
	var exchanges atomic.Int32
	tokens := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The first exchange finds the service busy, so its body must be sent again.
		if exchanges.Add(1) == 1 || r.PostFormValue("refresh_token") != "identity" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, `{"access_token":"access"}`)
	}))
	defer tokens.Close()
	host, _ := proxy(t, registry, func(w http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("Authorization") == "Bearer access" {
			return false
		}
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm=%q,service="test"`, tokens.URL))
		w.WriteHeader(http.StatusUnauthorized)
		return true
	})
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	script := `#!/bin/sh` + "\n" + `echo '{"Username":"<token>","Secret":"identity"}'`
	testenv.Must(t, os.WriteFile(filepath.Join(bin, "docker-credential-test"), []byte(script), 0o700))
	store, _ := open(t, images.Config{Helpers: map[string]string{host: "test"}})
	_, _, err := store.Pull(t.Context(), "ann", host+"/app:1", nil, nil)
	testenv.Must(t, err)
	testenv.Equal(t, "exchanges", exchanges.Load(), 2)
}

// forgery serves, as forged:1, an image of one layer with that descriptor and diff ID. The rest comes from the registry.
func forgery(t *testing.T, registry *testimage.Registry, layer ocispec.Descriptor, diffID digest.Digest) (host string) {
	config := fmt.Sprintf(`{"rootfs":{"type":"layers","diff_ids":[%q]}}`, diffID)
	manifest, err := json.Marshal(ocispec.Manifest{
		MediaType: ocispec.MediaTypeImageManifest, Layers: []ocispec.Descriptor{layer},
		Config: ocispec.Descriptor{MediaType: ocispec.MediaTypeImageConfig, Digest: digest.FromString(config), Size: int64(len(config))},
	})
	testenv.Must(t, err)
	host, _ = proxy(t, registry, func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case strings.HasPrefix(r.URL.Path, "/v2/forged/manifests/"):
			w.Header().Set("Content-Type", ocispec.MediaTypeImageManifest)
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(manifest))
		case strings.HasSuffix(r.URL.Path, digest.FromString(config).String()):
			fmt.Fprint(w, config)
		default:
			return false
		}
		return true
	})
	return host
}

func describeLayer(t *testing.T, layer v1.Layer) ocispec.Descriptor {
	sum, err := layer.Digest()
	testenv.Must(t, err)
	size, err := layer.Size()
	testenv.Must(t, err)
	return ocispec.Descriptor{MediaType: ocispec.MediaTypeImageLayerGzip, Digest: digest.Digest(sum.String()), Size: size}
}

func TestAManifestThatCallsACachedLayerEmptyDoesNotGetIt(t *testing.T) {
	registry, entries := testimage.NewRegistry(t, false), layerOf("secret", 1)
	registry.Push(t, "private:1", imageOf(t, entries))
	emptied := describeLayer(t, testimage.Gzip(t, entries...))
	emptied.Size = 0
	host := forgery(t, registry, emptied, digest.FromBytes(testimage.Tar(t, entries...)))
	store, _ := open(t, images.Config{})
	_, _, err := store.Pull(t.Context(), "ann", host+"/private:1", nil, nil)
	testenv.Must(t, err)
	_, _, err = store.Pull(t.Context(), "bob", host+"/forged:1", nil, nil)
	testenv.Fails(t, err, warren.ErrInvalid, "corrupt")
}

func TestAnImageWithAnotherKindOfDiffIDSpoilsNoLayerForOthers(t *testing.T) {
	registry, entries := testimage.NewRegistry(t, false), layerOf("base", 1)
	registry.Push(t, "public:1", imageOf(t, entries))
	registry.Push(t, "forged:blobs", imageOf(t, entries))
	host := forgery(t, registry, describeLayer(t, testimage.Gzip(t, entries...)), digest.SHA512.FromBytes(testimage.Tar(t, entries...)))
	store, _ := open(t, images.Config{})
	for _, name := range []string{"forged", "public"} {
		image, _, err := store.Pull(t.Context(), name, host+"/"+name+":1", nil, nil)
		testenv.Must(t, err)
		holds(t, store, image.RootDisk, entries)
	}
}

func TestABusyRegistryIsNotReportedAsLackingTheImage(t *testing.T) {
	registry := testimage.NewRegistry(t, false)
	mirror := httptest.NewServer(http.NotFoundHandler())
	defer mirror.Close()
	host, _ := proxy(t, registry, func(w http.ResponseWriter, r *http.Request) bool {
		isManifest := strings.Contains(r.URL.Path, "/manifests/")
		if isManifest {
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(http.StatusTooManyRequests)
		}
		return isManifest
	})
	store, _ := open(t, images.Config{Mirrors: map[string][]string{host: {mirror.URL}}})
	for _, ref := range []string{"/app:1", "/app@" + digest.FromString("any").String()} {
		_, _, err := store.Pull(t.Context(), "ann", host+ref, nil, nil)
		testenv.Fails(t, err, warren.ErrUnavailable, "429")
	}
}
