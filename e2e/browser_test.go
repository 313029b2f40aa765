package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

func TestBrowserShowsADevServerAndItsReloads(t *testing.T) {
	parts := os.Getenv("WARREN_TEST_BROWSER")
	if parts == "" {
		t.Skip("needs Chromium and Vite; run `sudo make test-browser`")
	}
	n := ownNode(t, t.TempDir(), "--default-memory", "1GiB", "--service-domain", "boxes.localhost")
	u := newUser(t, n)
	var layers []v1.Layer
	for _, name := range []string{"../examples/node.tar.gz", "vite.tar.gz"} {
		layer, err := tarball.LayerFromFile(filepath.Join(parts, name))
		must(t, err)
		layers = append(layers, layer)
	}
	layers = append(layers, testimage.Gzip(t,
		testimage.File("app/index.html", `<body><script type="module" src="/main.js"></script></body>`),
		testimage.File("app/main.js", `document.body.innerText = "first"; import.meta.hot.accept();`),
		testimage.File("app/public/worker.js", "// It would see every request.")))
	snapshot, err := u.snapshot(client.SnapshotSpec{Name: "vite", Image: testimage.NewRegistry(t, false).Push(t, "vite:1", testimage.Image(t, v1.Config{WorkingDir: "/app"}, layers...))})
	must(t, err)
	sb := u.create(client.SandboxSpec{Snapshot: snapshot.ID, Name: "dev"})
	u.sh(sb, "node /node_modules/vite/bin/vite.js &>/vite.log & until curl -fs localhost:5173 >/dev/null; do jobs %1 | grep -q Running || { cat /vite.log; exit 1; }; sleep 1; done")

	// The browser sees a fork, after it has been paused.
	child := u.fork(sb, 1)[0]
	must(t, u.PauseSandbox(t.Context(), child.ID))
	c := u.cli()
	source, err := os.ReadFile("browser/browser.test.js")
	must(t, err)
	c.write("test.mjs", string(source))
	must(t, os.Symlink(filepath.Join(parts, "node_modules"), filepath.Join(c.dir, "node_modules")))
	cmd := exec.CommandContext(t.Context(), "node", filepath.Join(c.dir, "test.mjs"))
	cmd.Env = append(c.env, "PATH="+os.Getenv("PATH"), "HOME="+c.dir, "TMPDIR="+os.TempDir(),
		"TEST_LINK="+c.ok("url", "create", child.Name, "5173"), "TEST_NEIGHBOUR="+c.ok("url", "create", "dev", "5173"),
		fmt.Sprintf("TEST_EDIT=%s/warren exec %s -- sed -i s/first/second/ main.js", testenv.Bin(t), child.Name))
	output, err := cmd.CombinedOutput()
	if t.Logf("%s", output); err != nil || !strings.Contains(string(output), "pass 7") {
		t.Error(err)
	}
}
