package command

import (
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
)

// outputWait is how long a command's end waits for output from processes that
// outlive it and hold its pipes, such as the tee in `cmd > >(tee log)`.
const outputWait = 100 * time.Millisecond

// Command is a command that is running or has ended.
type Command struct {
	table *Table
	spec  wire.Exec
	*process
	// contained has its end kill every process in its group.
	contained bool

	// The table's lock guards the rest.
	changed   sync.Cond
	output    [2]ring
	followers map[*Follower]bool
	// exited is set when the process ends, and ended when its output has too.
	exited, ended bool
	code, signal  int
	cause         warren.ExitCause
	// overdue says that the TTL has passed while someone was following.
	overdue               bool
	timeout, idle, expiry *time.Timer
}

func newCommand(t *Table, e wire.Exec, p *process) *Command {
	// These can be large, and have served their purpose.
	e.Command, e.Argv, e.Run.EnvVars = "", nil, nil
	c := &Command{table: t, spec: e, process: p, followers: map[*Follower]bool{}}
	c.changed.L = &t.mu
	if e.Timeout > 0 {
		c.timeout = c.after(e.Timeout, func() { c.kill(warren.ExitTimeout) })
	}
	return c
}

// after calls f later, with the lock held.
func (c *Command) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		c.table.mu.Lock()
		defer c.table.mu.Unlock()
		f()
	})
}

// Started describes the command.
func (c *Command) Started() wire.Started {
	return wire.Started{ID: c.spec.ID, PID: c.pid, PTY: c.spec.PTY, Raw: c.spec.Raw}
}

// Kill sends SIGKILL to the command's processes, if it is still running.
func (c *Command) Kill() {
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	c.kill(warren.ExitKilled)
}

// Signal signals the command's process group, if it is still running. SIGKILL reaches its whole session.
func (c *Command) Signal(signal syscall.Signal) {
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	if signal == syscall.SIGKILL {
		c.kill("")
	} else if !c.exited {
		_ = syscall.Kill(-c.pid, signal)
	}
}

// Terminate sends SIGTERM to the command, and kills it if it is still running after that long.
func (c *Command) Terminate(grace time.Duration) {
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	if !c.exited {
		_ = syscall.Kill(-c.pid, syscall.SIGTERM)
		c.timeout = c.after(grace, func() { c.kill(warren.ExitKilled) })
	}
}

func (c *Command) kill(cause warren.ExitCause) {
	c.setCause(cause)
	if !c.exited {
		_ = syscall.Kill(-c.pid, syscall.SIGKILL)
		go killSession(c.pid)
	}
}

// killSession reaches what has left a command's process group, as timeout(1) and
// a shell's jobs do. A daemon has a session of its own, and lives on.
func killSession(session int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if sid, _ := unix.Getsid(pid); pid == 0 || sid != session {
			continue
		}
		if group, err := syscall.Getpgid(pid); err == nil && group > 1 {
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
	}
}

// run collects the command's output and its exit.
func (c *Command) run() {
	var pumps sync.WaitGroup
	for stream, f := range c.outputs {
		pumps.Add(1)
		go pump(f, c.spec.Raw, func(p []byte) { c.record(stream, p) }, pumps.Done)
	}
	status := <-c.exit
	outOfMemory := c.group.OutOfMemory()
	if c.contained {
		c.group.Kill()
	}
	t := c.table
	t.mu.Lock()
	if outOfMemory {
		c.setCause(warren.ExitOutOfMemory)
	}
	c.exited = true
	c.spec.Note = ""
	c.code = status.ExitStatus()
	if status.Signaled() {
		c.signal = int(status.Signal())
		c.code = 128 + c.signal
	}
	stop(c.timeout)
	stop(c.idle)
	t.alive--
	if !c.spec.Background {
		t.running--
		t.lastBusy = time.Now()
	}
	t.mu.Unlock()

	for _, f := range c.outputs {
		_ = f.SetReadDeadline(time.Now().Add(outputWait))
	}
	c.closeInput()
	pumps.Wait()
	c.explain()

	t.mu.Lock()
	c.ended = true
	t.ended = append(t.ended, c)
	c.overdue = c.spec.TTL == 0
	if c.spec.TTL > 0 {
		c.expiry = c.after(c.spec.TTL, func() {
			c.overdue = true
			c.expireIfOverdue()
		})
	}
	c.expireIfOverdue()
	c.changed.Broadcast()
	t.mu.Unlock()
	c.group.Leave()
}

func (c *Command) expireIfOverdue() {
	if c.overdue && len(c.followers) == 0 {
		c.table.expire(c)
	}
}

// record adds output to a stream. It waits until no follower would miss any.
func (c *Command) record(stream int, p []byte) {
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	r := &c.output[stream]
	r.grow(len(p), c.table.reserve)
	for c.slowest(stream) < r.end+int64(len(p)-len(r.data)) {
		c.changed.Wait()
	}
	r.write(p)
	c.changed.Broadcast()
}

func (c *Command) slowest(stream int) int64 {
	at := c.output[stream].end
	for f := range c.followers {
		at = min(at, f.at[stream])
	}
	return at
}
