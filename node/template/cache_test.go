package template

import (
	"os"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/vmm"
)

func TestAManifestOfVersion1IsKeptOnItsPlatformAndDroppedOnAnother(t *testing.T) {
	dir, booter := t.TempDir(), boot.Booter{Host: &vmm.Host{}}
	testenv.Must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	c, err := Open(t.Context(), dir, booter, "platform", nil)
	testenv.Must(t, err)
	testenv.Equal(t, "the templates", c.Snapshots(), map[string]string{"t": "s"})
	testenv.Keeps(t, "testdata/v1/t/"+manifestFile, c.templates["key"].manifest)

	_, err = Open(t.Context(), dir, booter, "another", nil)
	testenv.Must(t, err)
	left, _ := os.ReadDir(dir)
	testenv.Equal(t, "what is left", len(left), 0)
}
