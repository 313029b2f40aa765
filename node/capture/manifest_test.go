package capture

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren/images/packs"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/vmm"
)

// named is a driver that only has a name.
type named struct {
	vmm.Driver
	traits vmm.Traits
}

func (n named) Traits() vmm.Traits { return n.traits }

func storeOn(t *testing.T, name, version string, features ...string) *Store {
	traits := vmm.Traits{Name: name, Version: version}
	host := &vmm.Host{Config: vmm.Config{Driver: named{traits: traits}}, Traits: traits}
	contents, err := packs.Open(t.TempDir(), nil)
	testenv.Must(t, err)
	return &Store{booter: boot.Booter{Host: machine.Real(host)}, packs: contents, features: features}
}

func copyOfV1(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "capture")
	testenv.Must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	return dir
}

func TestFormatVersion1OpensWholeAndIsFinalizedAlike(t *testing.T) {
	s := storeOn(t, "qemu", "7.2.9 (b)", "avx", "avx2")
	c, err := s.Load(t.Context(), "testdata/v1", "", true)
	testenv.Must(t, err)
	again := &Capture{Dir: copyOfV1(t), Memory: c.Memory}
	testenv.Must(t, os.Remove(again.in(manifestFile)))
	testenv.Must(t, s.Finalize(t.Context(), again, again.Dir+".finalized"))
	testenv.Equal(t, "the digest", again.Digest, c.Digest)
}

func TestFormatVersion2OpensWholeAndIsFinalizedAlike(t *testing.T) {
	s := storeOn(t, "qemu", "7.2.9 (b)", "avx", "avx2")
	dir := copyOfV1(t)
	testenv.Must(t, os.Remove(filepath.Join(dir, manifestFile)))
	testenv.Must(t, os.CopyFS(dir, os.DirFS("testdata/v2")))
	c, err := s.Load(t.Context(), dir, "", true)
	testenv.Must(t, err)
	testenv.Equal(t, "its volumes", c.Volumes(), []vmm.Volume{{}})
	again := &Capture{Dir: dir, Memory: c.Memory}
	testenv.Must(t, os.Remove(again.in(manifestFile)))
	testenv.Must(t, s.Finalize(t.Context(), again, dir+".finalized"))
	testenv.Equal(t, "the digest", again.Digest, c.Digest)
}

func TestMemoryResumesOnlyWhereItCanAndTheDiskAnywhere(t *testing.T) {
	for says, s := range map[string]*Store{
		"needs qemu 7.2.1 (a), and the node runs cloud-hypervisor": storeOn(t, "cloud-hypervisor", "v7.2", "avx2"),
		"the node runs qemu 10.0.2":                                storeOn(t, "qemu", "10.0.2", "avx2"),
		"a processor with avx2, which the node lacks":              storeOn(t, "qemu", "7.2.1", "avx"),
	} {
		_, err := s.Load(t.Context(), "testdata/v1", "", true)
		testenv.Fails(t, err, nil, says)
		c, err := s.Load(t.Context(), "testdata/v1", "", false)
		testenv.Must(t, err)
		testenv.Equal(t, "its memory", c.Memory, nil)
	}
}

func TestAnyFileThatIsChangedOrMissingIsNamed(t *testing.T) {
	s := storeOn(t, "qemu", "7.2", "avx2")
	whole, err := s.Load(t.Context(), "testdata/v1", "", true)
	testenv.Must(t, err)
	for name := range whole.files {
		for _, harm := range []func(string) error{os.Remove, func(path string) error { return os.Truncate(path, 4096) }} {
			dir := copyOfV1(t)
			_, err := s.Load(t.Context(), dir, whole.Digest, true)
			testenv.Must(t, err)
			testenv.Must(t, harm(filepath.Join(dir, name)))
			_, err = s.Load(t.Context(), dir, whole.Digest, true)
			testenv.Fails(t, err, ErrDamaged, `"`+name+`"`)
		}
	}
	dir := copyOfV1(t)
	newer, _ := json.Marshal(map[string]any{"version": formatVersion + 1, "files": []int{}})
	testenv.Must(t, os.WriteFile(filepath.Join(dir, manifestFile), newer, 0o600))
	_, err = s.Load(t.Context(), dir, "", true)
	testenv.Fails(t, err, nil, fmt.Sprint("format version ", formatVersion+1), "later release")
	_, err = s.Load(t.Context(), dir, whole.Digest, true)
	testenv.Fails(t, err, ErrDamaged, "not the one in the catalog")
}
