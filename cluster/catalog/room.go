package catalog

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

// On a full disk the catalog lives on its reserve. Two rules make that last, however many changes are asked for:
// the records may not grow (see [priority]), and the log is cut as fast as it is written, so that its pages are used again.
// Cutting it takes a new Raft snapshot, so the reserve grows with the catalog.
const (
	// logReserve is the part of the reserve that is for the log.
	logReserve = 32 << 20
	// urgentReserve is the part of that which only urgent changes may use.
	urgentReserve = 8 << 20
	// A node is low on reserve from when less than lowReserve is spare until recoveredReserve is. The gap is wider
	// than the swing of the spare room between two cuts of the log, so the other nodes don't get a hint that flaps.
	lowReserve       = logReserve / 2
	recoveredReserve = logReserve * 3 / 4
	// recordSlack is how much a record can grow on a full disk, as by a status message.
	recordSlack = 1 << 10
	// A command takes several times its size: in the log, in the pages that bbolt copies, and in the next Raft snapshot.
	commandCost = 4
)

// room is what the catalog knows of the disk space that it is about to take.
type room struct {
	// claimed counts the bytes that the commands being committed may take.
	claimed atomic.Int64
	// On a full disk, one command is committed at a time. Those that aren't urgent
	// first queue for routine, so an urgent one never waits for more than one of them.
	routine, committing sync.Mutex

	// low is the last answer of [Catalog.LowOnReserve].
	low atomic.Bool

	// compacting guards failedAt, and changes to Raft's settings.
	compacting sync.Mutex
	failedAt   time.Time

	workers sync.WaitGroup
}

// slackBytes is how much all the records can grow on a full disk.
func (c *Catalog) slackBytes() int64 {
	s := c.state
	s.mu.RLock()
	defer s.mu.RUnlock()
	return recordSlack * int64(len(s.sandboxes.rows)+len(s.snapshots.rows)+len(s.secrets.rows))
}

// nextRaftSnapshotBytes is the most that the next Raft snapshot takes, with its directory.
func (c *Catalog) nextRaftSnapshotBytes() int64 {
	return c.store.raftSnapshotBytes.Load() + c.store.loggedBytes.Load() + 4*reserveStep
}

// reserveBytes is the size that the reserve should have. Slack counts twice, since two Raft snapshots have it for a moment.
func (c *Catalog) reserveBytes() int64 {
	return roundUp(logReserve + c.nextRaftSnapshotBytes() + 2*c.slackBytes())
}

// roundUp keeps the reserve from being resized at each change.
func roundUp(bytes int64) int64 {
	const unit = 1 << 20
	return (bytes + unit - 1) / unit * unit
}

// Room returns [warren.ErrNoCapacity] while the disk is so full that the catalog lives on its reserve.
// Every change that adds to the catalog checks it. Check it before work that leads to one.
func (c *Catalog) Room() error { return c.store.reserve.fill(c.reserveBytes()) }

// LowOnReserve reports whether the disk is full, and other nodes' changes have used half of the reserve for the log.
// That then holds until the disk has room, or a good part of the reserve has been won back.
func (c *Catalog) LowOnReserve() bool {
	switch {
	case c.Room() == nil:
		c.room.low.Store(false)
	case c.spareBytes() < lowReserve:
		c.room.low.Store(true)
	}
	return c.room.low.Load()
}

// noteRecovery ends [Catalog.LowOnReserve] if enough is spare. It must not run during a cut of the log, which overstates that.
func (c *Catalog) noteRecovery() {
	if c.room.low.Load() && c.spareBytes() >= recoveredReserve {
		c.room.low.Store(false)
	}
}

// spareBytes is the room that the log has on a full disk, if the next Raft snapshot is to fit too.
func (c *Catalog) spareBytes() int64 {
	left := c.store.reserve.bytes() + c.store.lentBytes.Load() - c.nextRaftSnapshotBytes()
	if left < 0 {
		return 0
	}
	return left + int64(c.store.Stats().FreeAlloc)
}

// checkRoom refuses a command that this node, or another that follows the log, has no room for.
func (c *Catalog) checkRoom(cmd command) error {
	noRoom := c.Room()
	if noRoom == nil {
		noRoom = c.checkOthersRoom()
	}
	// A node needs keys to start, and they are small.
	if noRoom == nil && cmd.PutKey == nil && cmd.PutSystemKey == nil {
		noRoom = c.checkFreeDisk()
	}
	if noRoom != nil && c.state.priorityOf(cmd) == growing {
		return noRoom
	}
	return nil
}

func (c *Catalog) checkOthersRoom() error {
	if c.cfg.LowOnReserve == nil {
		return nil
	}
	node := c.cfg.LowOnReserve()
	if node == "" {
		return nil
	}
	return warren.Errorf(warren.ErrNoCapacity,
		"the data disk of node %s is full, and has no room for more of the catalog; free space on it, or stop that node", node)
}

// checkFreeDisk lets the catalog have half of the operator's minimum. The other writers are
// held at that minimum, and one of them that keeps the disk there must not stop everyone's changes.
func (c *Catalog) checkFreeDisk() error {
	var disk unix.Statfs_t
	if c.cfg.MinFreeDisk == 0 || unix.Statfs(c.cfg.Dir, &disk) != nil {
		return nil
	}
	free := int64(disk.Bavail) * disk.Bsize
	if free >= c.cfg.MinFreeDisk/2 {
		return nil
	}
	return fmt.Errorf("%w (%s is free, and --min-free-disk is %s)", errFull(), bytesize.Size(free), bytesize.Size(c.cfg.MinFreeDisk))
}

// claimRoom is the leader's check of an encoded command. It holds the room until release.
func (c *Catalog) claimRoom(data []byte) (release func(), _ error) {
	cost := commandCost * int64(len(data))
	claimed := c.room.claimed.Add(cost)
	release = func() { c.room.claimed.Add(-cost) }
	if c.store.reserve.fill(roundUp(c.reserveBytes()+claimed)) == nil {
		return release, nil
	}
	release()

	var cmd command
	if err := decode("the change", data, &cmd); err != nil {
		return nil, err
	}
	switch c.state.priorityOf(cmd) {
	case urgent:
		return c.claimReserve(0)
	case routine:
		c.room.routine.Lock()
		defer c.room.routine.Unlock()
		return c.claimReserve(urgentReserve + cost)
	}
	return nil, errFull()
}

// claimReserve waits for a turn to commit on a full disk. It refuses if fewer than floor bytes are spare.
func (c *Catalog) claimReserve(floor int64) (release func(), _ error) {
	c.room.committing.Lock()
	c.makeRoom()
	// With no reserve at all the write would fail, which unseats the leader.
	if c.spareBytes() < floor || c.store.reserve.fill(reserveStep) != nil {
		c.room.committing.Unlock()
		return nil, errFull()
	}
	return c.room.committing.Unlock, nil
}
