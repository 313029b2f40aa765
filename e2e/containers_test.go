package e2e

import (
	"os"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

func TestContainersRunInsideASandbox(t *testing.T) {
	path := os.Getenv("WARREN_TEST_CONTAINERS")
	if path == "" {
		t.Skip("needs the tuned kernel, and an image with Docker; run `sudo make test-kernel`")
	}
	u, outside := newUser(t, commonNode(t)), newSite("outside")
	root, err := tarball.LayerFromFile(path)
	must(t, err)
	snapshot, err := u.snapshot(client.SnapshotSpec{Name: "docker", Image: testimage.NewRegistry(t, false).Push(t, "docker:1", testimage.Image(t, v1.Config{}, root))})
	must(t, err)
	sb := u.create(client.SandboxSpec{Snapshot: snapshot.ID})
	u.sh(sb, `dockerd --cgroup-parent /workload/docker &>/dockerd.log &
		until docker info &>/dev/null; do sleep 1; kill -0 $! || { cat /dockerd.log; exit 1; }; done
		tar -C /usr -c bin/busybox | docker import - busybox`)

	testenv.Equal(t, "a container's cap and process", u.sh(sb, `docker run --rm --memory 64m busybox busybox sh -c 'busybox cat /sys/fs/cgroup/memory.max; echo $$'`), "67108864\n1")
	contains(t, u.sh(sb, "docker run --rm busybox busybox wget -qO- http://"+outside.name), "outside over HTTP/1.1")
	u.sh(sb, `docker run -d -p 8000:80 busybox busybox sh -c 'echo served >/index.html; exec busybox httpd -f'`)
	const get = "until busybox wget -qO- http://127.0.0.1:8000; do sleep 1; done"
	testenv.Equal(t, "a published port", u.sh(sb, get), "served")
	testenv.Equal(t, "the same in a fork", u.sh(u.fork(sb, 1)[0], get), "served")
}
