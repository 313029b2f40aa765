package e2e

import (
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/warren-sandbox/warren/internal/testimage"
)

// publicRegistry is a registry on loopback that guests reach too, by a name in the tests' world.
type publicRegistry struct {
	*testimage.Registry
	name     string
	requests atomic.Int64
}

func newPublicRegistry(t *testing.T) *publicRegistry {
	r := &publicRegistry{Registry: testimage.NewRegistry(t, false), name: newHostName("registry")}
	relay := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.Host})
	world.Host(r.name, func(w http.ResponseWriter, req *http.Request) {
		r.requests.Add(1)
		relay.ServeHTTP(w, req)
	})
	return r
}

// publish returns the reference by which guests pull the image.
func (r *publicRegistry) publish(t *testing.T, repository string, image v1.Image) string {
	t.Helper()
	return strings.Replace(r.Push(t, repository, image), r.Host, r.name, 1)
}

func busyBoxImage(t *testing.T, config v1.Config) v1.Image {
	applets := strings.Fields("sh cat ls echo sleep id wget httpd mkdir touch grep env dd")
	return testimage.Image(t, config, testimage.Gzip(t, testimage.BusyBox(t, applets...)...))
}

// containerParts returns a path in the directory that `make test-containers` fills.
func containerParts(t *testing.T, name string) string {
	t.Helper()
	dir := os.Getenv("WARREN_TEST_CONTAINERS")
	if dir == "" {
		t.Skip("needs images of Debian's programs; run `sudo make test-containers`")
	}
	return filepath.Join(dir, name)
}

// debianImage is one of the root filesystems that `make test-containers` builds. "programs" has bash, curl, Redis and BusyBox.
func debianImage(t *testing.T, name string, config v1.Config) v1.Image {
	t.Helper()
	root, err := tarball.LayerFromFile(containerParts(t, name+".tar.gz"))
	must(t, err)
	return testimage.Image(t, config, root)
}
