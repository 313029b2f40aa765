// Package command runs a guest's commands, and keeps their output so that a
// host can leave and come back.
package command

import (
	"crypto/rand"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren/guest/agent/internal/workload"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	// commandBytes is what a command is charged besides its output.
	commandBytes = 2 << 10
	// maxExpired bounds the ids that are remembered so as not to be run again.
	maxExpired = 4096
)

// Workload is where commands run.
type Workload interface {
	// Enter calls start with the attributes of a new process, and returns its group.
	Enter(start func(*syscall.SysProcAttr) error) (workload.Group, error)
	// MaxCommands is how many commands may run at once.
	MaxCommands() int
}

// Table holds the commands that are running or can still be replayed.
type Table struct {
	load   Workload
	reaper *reaper
	// starting makes the check of an id and the start of its command one step.
	starting sync.Mutex

	// mu guards the table and all its commands.
	mu       sync.Mutex
	commands map[string]*Command
	// ended holds the commands that are kept for replay, oldest first.
	ended   []*Command
	expired []string
	// room is how many more bytes of output may be held.
	room int64
	// alive counts the commands that haven't exited, and running those of them that aren't in the background.
	alive, running int
	lastBusy       time.Time
}

// NewTable returns a table that holds about that many bytes of output. From
// then on it reaps every child of this process.
func NewTable(load Workload, outputBytes int64) *Table {
	return &Table{load: load, reaper: theReaper(), commands: map[string]*Command{}, room: outputBytes, lastBusy: time.Now()}
}

// Start runs a command and follows it. If the id is known, it only follows.
func (t *Table) Start(e wire.Exec) (*Follower, error) { return t.start(e, false) }

// StartContained is [Table.Start] for a command whose end kills all that it has started, as a container's does.
func (t *Table) StartContained(e wire.Exec) (*Follower, error) { return t.start(e, true) }

func (t *Table) start(e wire.Exec, contained bool) (*Follower, error) {
	if len(e.ID) > wire.MaxID || len(e.Tag) > wire.MaxID {
		return nil, wire.Errorf(wire.CodeInvalid, "a command's id may have at most %d bytes, and so may its tag", wire.MaxID)
	}
	if len(e.Note) > wire.MaxNote {
		return nil, wire.Errorf(wire.CodeInvalid, "a command's note may have at most %d bytes", wire.MaxNote)
	}
	if e.ID == "" {
		e.ID = rand.Text()
	}
	t.starting.Lock()
	defer t.starting.Unlock()
	t.mu.Lock()
	known := t.commands[e.ID] != nil || slices.Contains(t.expired, e.ID)
	alive := t.alive
	t.mu.Unlock()
	if known {
		return t.Attach(wire.Attach{ID: e.ID})
	}
	if alive >= t.load.MaxCommands() {
		return nil, wire.Errorf(wire.CodeTooManyCommands,
			"the sandbox is running %d commands, the most that its memory allows; wait for one, kill one, or raise mem_bytes", alive)
	}
	p, err := t.spawn(e)
	if err != nil {
		return nil, err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	c := newCommand(t, e, p)
	c.contained = contained
	t.commands[e.ID] = c
	t.alive++
	if !e.Background {
		t.running++
	}
	t.reserve(commandBytes, true)
	go c.run()
	return c.follow(0, 0), nil
}

// Attach follows a command from the given offsets.
func (t *Table) Attach(a wire.Attach) (*Follower, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c, err := t.pick(a.ID, a.Running)
	if err != nil {
		return nil, err
	}
	return c.follow(a.Stdout, a.Stderr), nil
}

// Find returns a command without following it.
func (t *Table) Find(id string) (*Command, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.find(id)
}

// Pick is [Table.Find] for a selector, unless that is zero.
func (t *Table) Pick(id string, s wire.Selector) (*Command, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pick(id, s)
}

func (t *Table) pick(id string, s wire.Selector) (*Command, error) {
	if s == (wire.Selector{}) {
		return t.find(id)
	}
	for _, c := range t.commands {
		if !c.exited && (c.pid == s.PID || s.PID == 0 && c.spec.Tag == s.Tag) {
			return c, nil
		}
	}
	if s.PID != 0 {
		return nil, wire.Errorf(wire.CodeCommandNotFound, "no running command has the pid %d", s.PID)
	}
	return nil, wire.Errorf(wire.CodeCommandNotFound, "no running command has the tag %q", s.Tag)
}

// List returns the running commands that have notes, in order of pid.
func (t *Table) List() (list []wire.Listed) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.commands {
		if !c.exited && c.spec.Note != "" {
			list = append(list, wire.Listed{Selector: wire.Selector{PID: c.pid, Tag: c.spec.Tag}, Note: c.spec.Note})
		}
	}
	slices.SortFunc(list, func(a, b wire.Listed) int { return a.PID - b.PID })
	return list
}

func (t *Table) find(id string) (*Command, error) {
	if c := t.commands[id]; c != nil {
		return c, nil
	}
	if slices.Contains(t.expired, id) {
		return nil, wire.Errorf(wire.CodeCommandExpired, "command %s has ended, and its output is no longer kept", id)
	}
	return nil, wire.Errorf(wire.CodeCommandNotFound, "the sandbox has no command %s", id)
}

// Activity says how many commands run, or for how long none has.
func (t *Table) Activity() wire.Activity {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running > 0 {
		return wire.Activity{Running: t.running}
	}
	return wire.Activity{IdleFor: time.Since(t.lastBusy)}
}

// Touch restarts the idle time.
func (t *Table) Touch() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastBusy = time.Now()
}

// reserve takes room for n bytes, and expires the oldest ended commands to make
// it. Unless forced, it fails if there is still too little.
func (t *Table) reserve(n int64, force bool) bool {
	for t.room < n {
		i := slices.IndexFunc(t.ended, func(c *Command) bool { return len(c.followers) == 0 })
		if i < 0 {
			break
		}
		t.expire(t.ended[i])
	}
	if t.room < n && !force {
		return false
	}
	t.room -= n
	return true
}

func (t *Table) expire(c *Command) {
	if t.commands[c.spec.ID] != c {
		return
	}
	stop(c.expiry)
	delete(t.commands, c.spec.ID)
	t.ended = slices.DeleteFunc(t.ended, func(other *Command) bool { return other == c })
	t.expired = append(t.expired[max(len(t.expired)-maxExpired+1, 0):], c.spec.ID)
	t.room += commandBytes + int64(len(c.output[0].data)+len(c.output[1].data))
}

func stop(t *time.Timer) {
	if t != nil {
		t.Stop()
	}
}
