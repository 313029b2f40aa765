package vmm

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// Machines outlive upgrades, and a record that doesn't decode is taken for one that never started.
func TestReleasedRecordsOpenWholeAndANewerOneIsLeftAlone(t *testing.T) {
	testenv.Reads(t, "testdata/machine-v1.json", &record{})
	testenv.Reads(t, "testdata/machine-v2.json", &record{})

	path := filepath.Join(t.TempDir(), recordFile)
	testenv.Must(t, os.WriteFile(path, []byte(`{"uid":"of another type","version":3}`), 0o600))
	_, err := new(Host).Adopt(t.Context(), filepath.Dir(path), "")
	testenv.Fails(t, err, warren.ErrUnsupported, "format version 3")
	_, err = os.Stat(path)
	testenv.Must(t, err)
}
