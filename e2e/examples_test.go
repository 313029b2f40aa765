package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

// example returns the command line in a copy of an example, and what `make test-examples` has downloaded.
func example(t *testing.T, name string) (u *user, c cli, downloads string) {
	if downloads = os.Getenv("WARREN_TEST_EXAMPLES"); downloads == "" {
		t.Skip("needs pandas and Node; run `sudo make test-examples`")
	}
	u = newUser(t, commonNode(t))
	c = u.cli()
	must(t, os.CopyFS(c.dir, os.DirFS("../examples/"+name)))
	return u, c, downloads
}

func TestExampleOfPandasAnswersWithoutImportingAgain(t *testing.T) {
	u, c, downloads := example(t, "pandas")
	index := newHostName("index")
	world.Host(index, packageIndex(filepath.Join(downloads, "wheels")))
	text, err := os.ReadFile(filepath.Join(c.dir, "blueprint.yaml"))
	must(t, err)
	c.write("blueprint.yaml", string(text)+"env: {PIP_INDEX_URL: https://"+index+"/simple}\n")
	c.ok("blueprint", "apply")
	defer c.ok("blueprint", "rm", "pandas")
	contains(t, c.ok("run", "--snapshot", "pandas", "--", "analyze", `print(sales.groupby("region").units.sum())`), "north    42")

	// With its files gone, pandas can only be the one that the start command imported.
	sb := u.create(client.SandboxSpec{Snapshot: "pandas"})
	testenv.Equal(t, "the first request", u.sh(sb, `rm -r /usr/local/lib/python3*/dist-packages/pandas && analyze 'print(sales.groupby("region").units.sum()["north"])'`), "42")
	contains(t, runSDKAs(u, nil, python(t), "-W", "ignore", "-c", `from langsmith.sandbox import SandboxClient
with SandboxClient().sandbox(snapshot_name="pandas") as sb: print(sb.run("analyze 'print(len(sales), pd.__name__)'").stdout)`), "3 pandas")
}

func TestExampleOfCodingCompilesAndServes(t *testing.T) {
	_, c, downloads := example(t, "coding")
	// Debian with the same programs and user stands in for the public image.
	root, err := tarball.LayerFromFile(filepath.Join(downloads, "node.tar.gz"))
	must(t, err)
	ref := testimage.NewRegistry(t, false).Push(t, "node:22", testimage.Image(t, v1.Config{}, root))
	text, err := os.ReadFile(filepath.Join(c.dir, "blueprint.yaml"))
	must(t, err)
	before, after, found := strings.Cut(string(text), "image: node:22-bookworm")
	if !found {
		t.Fatal("the example names another image")
	}
	c.write("blueprint.yaml", before+"image: "+ref+after)
	c.ok("blueprint", "apply")
	defer c.ok("blueprint", "rm", "coding")
	testenv.Equal(t, "the server", c.ok("run", "--snapshot", "coding", "--", "curl", "-s", "127.0.0.1:3000/100"), "25")
	testenv.Equal(t, "after an edit", c.ok("run", "--snapshot", "coding", "--", "sh", "-c",
		`git add . && sed -i 's/count = 0/count = 1000/' primes.c && make -s primes && git diff --name-only && curl -s 127.0.0.1:3000/100`), "primes.c\n1025")
}
