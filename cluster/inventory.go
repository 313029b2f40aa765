package cluster

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren/cluster/catalog"
)

// Where a node keeps its files. Each directory has one for each id.
const (
	sandboxesDir    = "sandboxes"
	snapshotsDir    = "snapshots"
	interpretersDir = "interpreters"
	volumesDir      = "volumes/versions"
	diskFile        = "disk"
)

// takeInventory lists what a node has the files of.
func takeInventory(dir string) (catalog.Inventory, error) {
	sandboxes, sandboxesErr := namesIn(filepath.Join(dir, sandboxesDir))
	snapshots, snapshotsErr := namesIn(filepath.Join(dir, snapshotsDir))
	interpreters, interpretersErr := namesIn(filepath.Join(dir, interpretersDir))
	volumes, volumesErr := namesIn(filepath.Join(dir, volumesDir))
	files := catalog.Inventory{Sandboxes: map[string]time.Time{}, Snapshots: snapshots, Interpreters: interpreters, Volumes: volumes}
	for _, id := range sandboxes {
		files.Sandboxes[id] = time.Time{}
		if disk, err := os.Stat(filepath.Join(dir, sandboxesDir, id, diskFile)); err == nil {
			files.Sandboxes[id] = disk.ModTime()
		}
	}
	return files, errors.Join(sandboxesErr, snapshotsErr, interpretersErr, volumesErr)
}

func namesIn(dir string) (names []string, _ error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}
