package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
)

// killGrace bounds the kill of a command that its caller has given up on.
const killGrace = 10 * time.Second

// Errors of a command whose connection broke.
var (
	// ErrOutputLost means that the command wrote more than the guest keeps while
	// no one was attached. It ran to its end, and its output has a gap.
	ErrOutputLost = errors.New("output was lost")
	// ErrInputLost means that a piece of the input may not have arrived. The
	// command is killed, so that it doesn't work on input with a gap.
	ErrInputLost = errors.New("input was lost")
)

// Process is a command that has started. Its methods are safe for concurrent use.
type Process struct {
	client  *Client
	sandbox string // its ID
	id      string
	// size is the terminal's latest, sent again after each reconnection. Nil means no terminal.
	size atomic.Pointer[TerminalSize]
	conn atomic.Pointer[websocket.Conn]
	// stdout and stderr belong to the goroutine that runs follow.
	stdout, stderr stream

	done chan struct{}
	// These are set before done closes.
	code      int
	exitCause warren.ExitCause
	err       error
}

// Start starts a command, waking the sandbox if it is stopped, and streams its
// input and output until it ends. Output with no writer is dropped.
//
// If the connection breaks, as it does when the node restarts, the process
// tries for two minutes to reconnect and goes on from the byte it had reached.
// If ctx ends, or one of the command's readers or writers fails, the command is killed.
func (c *Client) Start(ctx context.Context, sandbox string, cmd Command) (*Process, error) {
	p := &Process{
		client: c, id: uuid.NewString(), done: make(chan struct{}),
		stdout: stream{w: cmd.Stdout}, stderr: stream{w: cmd.Stderr},
	}
	if cmd.Terminal != nil {
		p.size.Store(new(*cmd.Terminal))
	}
	first, err := cmd.message(p.id)
	if err != nil {
		return nil, err
	}
	if p.sandbox, err = c.sandboxID(ctx, sandbox); err != nil {
		return nil, err
	}
	if err := p.dial(ctx); err != nil {
		return nil, err
	}
	if err := p.begin(ctx, first); err != nil {
		if broken, ok := errors.AsType[brokenError](err); ok {
			// The command may have started, so this is no longer safe to repeat.
			p.abandon(ctx)
			return nil, cause(ctx, fmt.Errorf("the connection broke as the command was starting: %w", broken.err))
		}
		return nil, err
	}

	ctx, fail := context.WithCancelCause(ctx)
	if cmd.Stdin != nil {
		go p.feed(ctx, fail, cmd.Stdin)
	}
	// The kill has a goroutine of its own, so that a blocked writer can't hold it up.
	killed := make(chan struct{})
	stopKill := context.AfterFunc(ctx, func() {
		defer close(killed)
		p.abandon(ctx)
	})
	go func() {
		defer close(p.done)
		defer fail(nil)
		p.code, p.err = p.follow(ctx, fail)
		if !stopKill() {
			<-killed
		}
	}()
	return p, nil
}

// Wait returns the exit code once the command has ended and its output is
// written. The code is -1 with any error but [ErrOutputLost].
func (p *Process) Wait() (exitCode int, err error) {
	<-p.done
	return p.code, p.err
}

// Cause waits as [Process.Wait] does, and says what ended the command. It is empty if
// the command ended by itself, or if Wait's error says what became of it.
func (p *Process) Cause() warren.ExitCause {
	<-p.done
	return p.exitCause
}

// Kill sends SIGKILL to the command's process group. It does nothing to a command that has ended.
func (p *Process) Kill(ctx context.Context) error {
	select {
	case <-p.done:
		return nil
	default:
	}
	// A request to a stopped sandbox would start it.
	if err := p.checkSandbox(ctx); err != nil {
		if errors.Is(err, warren.ErrConflict) {
			return nil
		}
		return err
	}
	_, err := call[none](ctx, p.client, http.MethodPost, p.route("/execute/stream/kill"), map[string]string{"command_id": p.id})
	if errors.Is(err, warren.ErrNotFound) {
		return nil
	}
	return err
}

// Resize changes the size of the command's terminal.
func (p *Process) Resize(ctx context.Context, size TerminalSize) error {
	if p.size.Load() == nil {
		return warren.Errorf(warren.ErrInvalid, "the command has no terminal to resize; start it with Command.Terminal")
	}
	p.size.Store(&size)
	p.sendSize(ctx)
	return ctx.Err()
}

// abandon kills a command that no one will wait for. If that fails too, the
// guest kills it once it has been without a client for a while.
func (p *Process) abandon(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), killGrace)
	defer cancel()
	_ = p.Kill(ctx)
}

// checkSandbox gives an ErrConflict if the sandbox is no longer running.
func (p *Process) checkSandbox(ctx context.Context) error {
	sb, err := p.client.Sandbox(ctx, p.sandbox)
	switch {
	case errors.Is(err, warren.ErrNotFound), err == nil && sb.Status == warren.SandboxDeleting:
		return warren.Errorf(warren.ErrConflict, "the sandbox was deleted while the command ran")
	case err != nil, sb.Status == warren.SandboxReady:
		return err
	case sb.Status == warren.SandboxUnreachable && sb.StatusMessage != "":
		return warren.Errorf(warren.ErrUnavailable, "sandbox %q is %s: %s", sb.Name, sb.Status, sb.StatusMessage)
	case sb.Status == warren.SandboxProvisioning || sb.Status == warren.SandboxUnreachable:
		// It may be moving, with the command still in it.
		return warren.Errorf(warren.ErrUnavailable, "sandbox %q is %s", sb.Name, sb.Status)
	case sb.StatusMessage != "":
		return warren.Errorf(warren.ErrConflict, "sandbox %q stopped while the command ran: %s", sb.Name, sb.StatusMessage)
	}
	return warren.Errorf(warren.ErrConflict, "sandbox %q stopped while the command ran", sb.Name)
}

func (p *Process) route(path string) string { return prefix + "/" + p.sandbox + path }

// cause prefers the reason that ctx ended, if it has, to the error that followed from it.
func cause(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return err
	}
	if reason := context.Cause(ctx); errors.As(reason, new(streamError)) {
		return reason
	}
	return ctx.Err()
}

// streamError is the failure of a command's input or output.
type streamError struct{ error }

func (e streamError) Unwrap() error { return e.error }
