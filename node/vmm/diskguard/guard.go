// Package diskguard keeps machines from filling the disk that they share.
//
// Their disks are sparse files, and a hypervisor passes a failed write on to its guest as
// an I/O error, from which the guest's filesystem doesn't recover. So the guard watches
// the free space, and holds the machines that take the last of it, by stopping their
// processes. A held machine loses nothing, and goes on when there is room.
//
// It is implementation, and no part of Warren's Go API.
package diskguard

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

// surveyStep is the least change in the free space for which the machines are measured.
const surveyStep = 64 << 10

// Machine is a hypervisor to be watched.
type Machine struct {
	Process *jail.Process
	// Files are those that it can make grow.
	Files []string
	// WaitsForRoom says that it hides a full disk from its guest, by waiting.
	WaitsForRoom bool
	// Untrusted has it killed if it goes on writing while it is held, which takes a hypervisor that has been taken over.
	Untrusted bool
	// Changed, if set, is told why the machine is about to be held, or "" once it has been let go. It must not block.
	Changed func(reason string)
}

// Guard watches one filesystem. It is safe for concurrent use.
type Guard struct {
	dir    string
	levels levels
	// added wakes the guard, which doesn't look at the disk while it has no machine.
	added  chan struct{}
	closed chan struct{}
	looker sync.WaitGroup

	// mu guards the rest, and the fields of each watch.
	mu      sync.Mutex
	watches []*Watch
	// counting says that the disk wasn't ample at the last survey.
	counting bool
	// free and own are the free space at the last survey, and what this process had written by then.
	free, own int64
}

// Watch is a guard's record of one machine.
type Watch struct {
	guard   *Guard
	machine Machine
	account account
	last    usage
	// stopped says that the guard has stopped the process. atStop and freeAtStop are from just after that.
	stopped    bool
	atStop     usage
	freeAtStop int64
}

// Start guards the filesystem of dir, of which floor bytes are to stay free.
func Start(dir string, floor int64) *Guard {
	g := &Guard{dir: dir, levels: levelsFor(floor), added: make(chan struct{}, 1), closed: make(chan struct{})}
	g.looker.Go(g.run)
	return g
}

// Close leaves held machines stopped, for the next guard.
func (g *Guard) Close() {
	close(g.closed)
	g.looker.Wait()
}

// Add begins to watch a machine. One whose process is stopped is taken to have been held by an earlier guard.
func (g *Guard) Add(m Machine) *Watch {
	w := &Watch{guard: g, machine: m, account: account{waitsForRoom: m.WaitsForRoom}}
	g.mu.Lock()
	defer g.mu.Unlock()
	w.last = w.measure()
	g.watches = append(g.watches, w)
	if m.Process.Stopped() {
		free := g.freeNow()
		w.account.inherit(g.levels, free)
		w.enforce(free)
		w.account.judge(g.levels, free, 0)
		w.enforce(free)
	}
	select {
	case g.added <- struct{}{}:
	default:
	}
	return w
}

// Remove ends the watch, and leaves the process as it is. It is safe to repeat.
func (w *Watch) Remove() {
	g := w.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watches = slices.DeleteFunc(g.watches, func(other *Watch) bool { return other == w })
}

// Favour sets whether the machine may take all the space down to the floor, and lets it go if it now can.
func (w *Watch) Favour(favoured bool) {
	g := w.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	w.account.favoured = favoured
	if favoured && w.account.held() {
		free := g.freeNow()
		w.account.favour(g.levels, free)
		w.account.judge(g.levels, free, 0)
		w.enforce(free)
	}
}

// HasRoom reports whether a write that found the disk full is worth trying again.
func (g *Guard) HasRoom() bool {
	_, free, err := capacity.DiskSpace(g.dir)
	return err == nil && g.levels.safe(free)
}

// freeNow returns the last figure if the disk can't be measured.
func (g *Guard) freeNow() int64 {
	_, free, err := capacity.DiskSpace(g.dir)
	if err != nil {
		return g.free
	}
	return free
}

func (g *Guard) run() {
	for {
		select {
		case <-g.look():
		case <-g.added:
		case <-g.closed:
			return
		}
	}
}

// look costs one statfs, unless the disk is short and its free space has changed.
// It returns when to look again.
func (g *Guard) look() <-chan time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.watches) == 0 {
		g.counting = false
		return nil
	}
	free := g.freeNow()
	short := !g.levels.ample(free)
	moved := max(free-g.free, g.free-free) >= surveyStep
	switch {
	case short != g.counting, short && moved:
		g.survey(free)
		g.counting = short
	case !short:
		g.free = free
	}
	for _, w := range g.watches {
		// These have been added since the last survey.
		if w.account.held() && !short || free < g.levels.bottom && !w.account.held() {
			w.account.judge(g.levels, free, 0)
			w.enforce(free)
		}
	}
	return time.After(capacity.NextLook(free - g.levels.floor))
}

// survey measures and judges every machine. The first of a shortage only notes where each one stands.
func (g *Guard) survey(free int64) {
	accounts := make([]*account, len(g.watches))
	changes := make([]usage, len(g.watches))
	for i, w := range g.watches {
		now := w.measure()
		if g.counting {
			changes[i] = usage{allocated: now.allocated - w.last.allocated, written: now.written - w.last.written}
		}
		accounts[i], w.last = &w.account, now
	}
	own := jail.WrittenBy(os.Getpid())
	grew := apportion(accounts, changes, g.free-free, own-g.own)
	g.free, g.own = free, own

	for i, w := range g.watches {
		w.account.judge(g.levels, free, grew[i])
		w.enforce(free)
	}
}

func (w *Watch) measure() usage {
	u := usage{written: jail.WrittenBy(w.machine.Process.PID)}
	for _, path := range w.machine.Files {
		var st unix.Stat_t
		if unix.Lstat(path, &st) == nil {
			u.allocated += st.Blocks * 512
		}
	}
	return u
}

// enforce stops or continues the process, as its account says.
func (w *Watch) enforce(free int64) {
	process, held := w.machine.Process, w.account.held()
	switch {
	case held && !w.stopped:
		w.tell(w.reason(free))
		process.Signal(unix.SIGSTOP)
		w.stopped, w.atStop, w.freeAtStop = true, w.measure(), free
	case held && w.hasEscaped(free):
		process.Signal(unix.SIGKILL)
	case held:
		// Something else may have continued it.
		process.Signal(unix.SIGSTOP)
	case w.stopped:
		process.Signal(unix.SIGCONT)
		w.stopped = false
		w.tell("")
	}
}

// hasEscaped reports whether far more has been written since the stop than was under way then.
func (w *Watch) hasEscaped(free int64) bool {
	limit := w.guard.levels.window / 4
	wrote := max(w.last.allocated-w.atStop.allocated, w.last.written-w.atStop.written)
	return w.machine.Untrusted && wrote > limit && w.freeAtStop-free > limit
}

func (w *Watch) tell(reason string) {
	if w.machine.Changed != nil {
		w.machine.Changed(reason)
	}
}

// NothingLeft is the reason for holding a machine that is not to blame.
const NothingLeft = "the node's disk is full, so its machine is held until some space is freed"

func (w *Watch) reason(free int64) string {
	if !w.account.greedy {
		return NothingLeft
	}
	return fmt.Sprintf("the node's disk is full, but for %s that is kept for other sandboxes and --min-free-disk, and its machine "+
		"was taking that, so it is held until there is room", bytesize.Size(free))
}
