package vmm

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/capacity"
)

func TestFillingTheHolesOfSavedMemoryKeepsTheFloor(t *testing.T) {
	const size = 1 << 20
	dir := t.TempDir()
	sparse, dense := filepath.Join(dir, "sparse"), filepath.Join(dir, "dense")
	testenv.Must(t, os.WriteFile(sparse, nil, 0o600))
	testenv.Must(t, os.Truncate(sparse, size))
	shareWithFloor := func(floor int64) error {
		ledger, err := capacity.New(capacity.Config{Dir: dir, MinFreeDisk: floor})
		testenv.Must(t, err)
		host := &Host{ledger: ledger}
		return host.shareDense(t.Context(), sparse, dense, size)
	}

	testenv.Fails(t, shareWithFloor(1<<60), warren.ErrNoCapacity, "--min-free-disk")
	_, err := os.Stat(dense)
	testenv.Equal(t, "nothing was written", errors.Is(err, fs.ErrNotExist), true)
	testenv.Must(t, shareWithFloor(0))
}
