package assets

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// The fixture's files are stand-ins.
func TestAManifestOfVersion1OpensWholeAndANewerOneIsRefused(t *testing.T) {
	m, err := readManifest("testdata/v1")
	testenv.Must(t, err)
	testenv.Keeps(t, "testdata/v1/"+manifestFile, m)
	a, err := Load("testdata/v1")
	testenv.Must(t, err)
	for path, want := range map[string]string{
		a.Kernel: "tuned\n", a.Stock.Kernel: "kernel\n", a.Stock.guestModules[0]: "kernel\n", a.DefaultImage + "/root.ext4": "image\n", a.Hypervisor: "hypervisor\n",
	} {
		data, _ := os.ReadFile(path)
		testenv.Equal(t, path, string(data), want)
	}

	dir := t.TempDir()
	testenv.Must(t, os.WriteFile(filepath.Join(dir, manifestFile), []byte(`{"version":2,"kernel":[]}`), 0o644))
	_, err = Load(dir)
	testenv.Fails(t, err, warren.ErrUnsupported, "format version 2")
}
