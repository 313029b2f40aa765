package client

import (
	"context"
	"encoding/binary"
	"io"
	"math"
	"slices"
	"sync"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
)

// pingSpacing is the least average time between a guest's pings. Nothing else
// holds back a flood of them, since no caller sees them.
const pingSpacing = 100 * time.Millisecond

// maxFollowers bounds the attachments to one guest's commands. Cloud Hypervisor drops connections to a
// guest beyond 1,023. This leaves room for a second one to each command's stdin, and for [maxPorts].
const maxFollowers = 360

// EventKind says what an [Event] reports.
type EventKind int

// The kinds of event.
const (
	Stdout EventKind = iota + 1
	Stderr
	Exit
)

// Event is a chunk of a command's output, or its exit.
type Event struct {
	Kind EventKind
	// Data holds 1 to [wire.MaxOutput] bytes, and is the caller's to keep.
	Data []byte
	// Offset is the position of Data in its stream.
	Offset   int64
	ExitCode int
	// Signal is the one that ended the command, or zero.
	Signal syscall.Signal
	// Cause is empty if the command ended by itself.
	Cause warren.ExitCause
}

// Command is an attachment to a command. It lasts until [Command.Close], or
// until the context of the call that made it ends. One goroutine may call
// [Command.Next] while others call the rest.
type Command struct {
	ID  string
	PID int
	// PTY and Raw say how the command was started, perhaps by another caller.
	PTY, Raw bool

	call    *call
	release func()
	write   sync.Mutex

	// These belong to Next.
	ends     [2]int64 // of the output so far, for stdout and stderr
	attached time.Time
	pings    int64
	err      error
}

// Exec starts a command and attaches to it. If the guest knows the id, it only
// attaches, from offset 0.
func (c *Client) Exec(ctx context.Context, e wire.Exec) (*Command, error) {
	if err := checkText("the command", append([]string{e.ID, e.Command, e.Shell}, e.Argv...)...); err != nil {
		return nil, err
	}
	return c.attach(ctx, wire.CallExec, orLogin(wire.CapExec, e.Login || e.Note+e.Tag != ""), e.ID, e)
}

// Attach follows a command that is running, or that ended within its TTL.
func (c *Client) Attach(ctx context.Context, a wire.Attach) (*Command, error) {
	cmd, err := c.attach(ctx, wire.CallAttach, wire.CapExec, a.ID, a)
	return cmd, c.explainUnknown(a.ID, err)
}

func (c *Client) addFollower() (release func(), _ error) {
	release = sync.OnceFunc(func() { c.followers.Add(-1) })
	followers := c.followers.Add(1)
	if followers > maxFollowers {
		release()
		return nil, wire.Errorf(wire.CodeTooManyCommands,
			"%d clients are already attached to the sandbox's commands, the most that may be; wait for one, or detach from one",
			maxFollowers)
	}
	return release, nil
}

func (c *Client) attach(ctx context.Context, t wire.Type, needs wire.Capabilities, id string, args any) (*Command, error) {
	release, err := c.addFollower()
	if err != nil {
		return nil, err
	}
	k, err := c.start(ctx, t, needs, args)
	if err != nil {
		release()
		return nil, err
	}
	var s wire.Started
	err = k.reply(&s)
	if err == nil && (s.ID == "" || len(s.ID) > wire.MaxID || id != "" && s.ID != id) {
		err = k.faultf("it answered for another command")
	}
	if err != nil {
		k.close()
		release()
		return nil, err
	}
	k.unhurried = true
	forget := context.AfterFunc(ctx, release)
	detach := func() {
		forget()
		release()
	}
	return &Command{ID: s.ID, PID: s.PID, PTY: s.PTY, Raw: s.Raw, call: k, release: detach, attached: time.Now()}, nil
}

// Input copies r to a command's stdin, as fast as the command reads it. The
// context can't interrupt a read of r.
func (c *Client) Input(ctx context.Context, id string, r io.Reader, thenClose bool) error {
	return c.input(ctx, wire.CapExec, wire.Input{ID: id, Close: thenClose}, r)
}

func (c *Client) input(ctx context.Context, needs wire.Capabilities, in wire.Input, r io.Reader) error {
	k, err := c.start(ctx, wire.CallInput, needs, in)
	if err != nil {
		return err
	}
	k.unhurried = true
	_, err = k.stream(r, true, nil)
	return err
}

// Kill sends SIGKILL to a command's processes. It does nothing to a command that has ended.
func (c *Client) Kill(ctx context.Context, id string) error {
	return c.do(ctx, wire.CallKill, wire.CapExec, wire.Kill{ID: id}, nil)
}

// Next waits for the next event. After [Exit] it returns [io.EOF]. A command
// that timed out ends, after its output, with a [*wire.Error] and no Exit. The
// command stalls for as long as Next isn't called.
func (c *Command) Next() (Event, error) {
	if c.err != nil {
		return Event{}, c.err
	}
	e, err := c.next()
	c.err = err
	if e.Kind == Exit {
		c.err = io.EOF
	}
	return e, err
}

func (c *Command) next() (Event, error) {
	for {
		t, err := c.call.next()
		if err != nil {
			return Event{}, err
		}
		switch t {
		case wire.TypeStdout:
			return c.output(Stdout)
		case wire.TypeStderr:
			return c.output(Stderr)
		case wire.TypeExit:
			var exited wire.Exited
			if err := c.call.decode(&exited); err != nil {
				return Event{}, err
			}
			if exited.Code < 0 || exited.Code > 255 || exited.Signal != 0 && exited.Code != 128+exited.Signal {
				return Event{}, c.call.faultf("it reported exit code %d", exited.Code)
			}
			return Event{Kind: Exit, ExitCode: exited.Code, Signal: syscall.Signal(exited.Signal), Cause: knownCause(exited.Cause)}, nil
		case wire.TypePing:
			c.pings++
			if c.pings > 10+int64(time.Since(c.attached)/pingSpacing) {
				return Event{}, c.call.faultf("it sent a flood of pings")
			}
		default:
			return Event{}, c.call.outOfTurn(t)
		}
	}
}

// knownCause keeps a guest from putting words of its own in a result.
func knownCause(cause warren.ExitCause) warren.ExitCause {
	switch cause {
	case warren.ExitOutOfMemory, warren.ExitDisconnected, warren.ExitKilled, warren.ExitStopped:
		return cause
	}
	return ""
}

func (c *Command) output(kind EventKind) (Event, error) {
	p, err := c.call.in.Payload()
	if err != nil {
		return Event{}, c.call.fault(err)
	}
	if len(p) <= wire.OffsetSize {
		return Event{}, c.call.faultf("it sent an empty chunk of output")
	}
	e := Event{Kind: kind, Offset: int64(binary.BigEndian.Uint64(p)), Data: p[wire.OffsetSize:]}
	end := &c.ends[kind-Stdout]
	if e.Offset < *end || e.Offset > math.MaxInt64-wire.MaxOutput {
		return Event{}, c.call.faultf("it sent output out of order")
	}
	if !c.Raw && !utf8.Valid(e.Data) {
		return Event{}, c.call.faultf("it sent text that isn't UTF-8")
	}
	*end = e.Offset + int64(len(e.Data))
	return e, nil
}

// Input writes to the command's stdin, and blocks while the command doesn't
// read. The guest drops what arrives after stdin has closed.
func (c *Command) Input(data []byte) error {
	c.write.Lock()
	defer c.write.Unlock()
	for chunk := range slices.Chunk(data, wire.MaxData) {
		if err := c.call.write(wire.Append(nil, wire.TypeData, chunk)); err != nil {
			return err
		}
	}
	return nil
}

// CloseStdin makes the command read EOF. It does nothing to a pty.
func (c *Command) CloseStdin() error { return c.send(wire.TypeEnd, nil) }

// Resize sets the size of the command's pty, if it has one.
func (c *Command) Resize(cols, rows uint16) error {
	return c.send(wire.TypeResize, wire.Resize{Cols: cols, Rows: rows})
}

func (c *Command) send(t wire.Type, v any) error {
	frame, err := wire.AppendJSON(nil, t, v)
	if err != nil {
		return err
	}
	c.write.Lock()
	defer c.write.Unlock()
	return c.call.write(frame)
}

// Close detaches, and unblocks the other methods. It is safe to repeat.
func (c *Command) Close() error {
	c.call.close()
	c.release()
	return nil
}
