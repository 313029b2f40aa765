package node

import (
	"path"

	"github.com/warren-sandbox/warren/node/vmm"
)

// DiskRoom returns [warren.ErrNoCapacity] if writing that many bytes would leave less than --min-free-disk.
func (n *Node) DiskRoom(bytes int64) error { return n.ledger.DiskRoom(bytes) }

// guardDisk holds the machines to --min-free-disk. Call it before any is adopted.
func (n *Node) guardDisk() error {
	floor := vmm.Floor{Dir: n.cfg.Dir, Bytes: n.ledger.MinFreeDisk(), Machines: path.Join(sandboxesDir, "*", "*")}
	return n.host.GuardDisk(floor, n.ledger)
}
