package vmm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren/node/ownfs"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

// EndMachines ends every process that a node has left in a data directory which is about
// to be removed, and removes their cgroups. It needs no driver. The node must have ended.
func EndMachines(ctx context.Context, dataDir string) error {
	relieveSentinels(ownfs.Locate(dataDir))
	return filepath.WalkDir(dataDir, func(dir string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil || !entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, recordFile))
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
		// Only a crash of the host damages a record, and that took the machine with it.
		var r record
		if json.Unmarshal(data, &r) != nil {
			return fs.SkipDir
		}
		if err := r.end(ctx, dir); err != nil {
			return fmt.Errorf("end the machine in %s: %w", dir, err)
		}
		// Its hypervisor could write below here, so nothing there is a record.
		return fs.SkipDir
	})
}

// end kills the process of the machine in dir, and removes its cgroup. The node's own goes with the last.
func (r record) end(ctx context.Context, dir string) (err error) {
	var process *jail.Process
	if r.Process != nil {
		process, err = jail.Find(*r.Process)
	} else {
		process, err = jail.FindIn(filepath.Join(dir, WorkDir), r.UID)
	}
	if err == nil {
		defer process.Release()
		err = process.Kill(ctx)
	}
	if err != nil && !errors.Is(err, jail.ErrGone) {
		return err
	}
	return r.Cgroup.Remove(ctx, jail.Cgroup{})
}
