package node

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/warren-sandbox/warren/node/vmm"
)

// DiskRoom returns [warren.ErrNoCapacity] if writing that many bytes would leave less than --min-free-disk.
func (n *Node) DiskRoom(bytes int64) error { return n.ledger.DiskRoom(bytes) }

// guardDisk holds the machines to --min-free-disk. Call it before any is adopted.
func (n *Node) guardDisk() error {
	floor := vmm.Floor{Dir: n.cfg.FilesDir, Bytes: n.ledger.MinFreeDisk(), Machines: path.Join(sandboxesDir, "*", "*")}
	return n.host.GuardDisk(floor, n.ledger)
}

// HasMachines reports whether any runs on the files in a directory.
func HasMachines(filesDir string) bool {
	names, _ := fs.Glob(os.DirFS(filesDir), path.Join(sandboxesDir, "*", "*"))
	return slices.ContainsFunc(names, func(name string) bool {
		_, _, running := vmm.RunningIn(filepath.Join(filesDir, name))
		return running
	})
}
