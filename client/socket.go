package client

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/coder/websocket/wsjson"

	"github.com/warren-sandbox/warren"
)

// maxEvent bounds a message from the server, which sends 64 KiB of output at a time.
const maxEvent = 1 << 20

// event is a message from the server.
type event struct {
	Type      string           `json:"type"`
	Data      []byte           `json:"data"`
	Offset    int64            `json:"offset"`
	ExitCode  int              `json:"exit_code"`
	Cause     warren.ExitCause `json:"cause"`
	ErrorType string           `json:"error_type"`
	Error     string           `json:"error"`
}

// brokenError is a connection that ended before the command's last event.
type brokenError struct{ err error }

func (e brokenError) Error() string { return "the connection to the command broke: " + e.err.Error() }
func (e brokenError) Unwrap() error { return warren.ErrUnavailable }

func (p *Process) dial(ctx context.Context) error {
	conn, err := p.client.upgrade(ctx, p.route("/execute/ws"))
	if err != nil {
		return err
	}
	conn.SetReadLimit(maxEvent)
	p.conn.Store(conn)
	return nil
}

// begin sends a new connection's first message and waits for "started". It closes the connection on error.
func (p *Process) begin(ctx context.Context, first any) (err error) {
	conn := p.conn.Load()
	defer func() {
		if err != nil {
			_ = conn.CloseNow()
		}
	}()
	if err := wsjson.Write(ctx, conn, first); err != nil {
		return brokenError{err}
	}
	for {
		if ev, err := p.next(ctx); err != nil || ev.Type == "started" {
			return err
		}
	}
}

// next returns the next event. An "error" event comes as its error.
func (p *Process) next(ctx context.Context) (ev event, err error) {
	if err := wsjson.Read(ctx, p.conn.Load(), &ev); err != nil {
		return ev, brokenError{err}
	}
	if ev.Type != "error" {
		return ev, nil
	}
	switch ev.ErrorType {
	case "CommandLost":
		return ev, warren.Errorf(warren.ErrConflict, "%s", ev.Error)
	case "TooManyCommands":
		return ev, warren.Errorf(warren.ErrNoCapacity, "%s", ev.Error)
	}
	if err = classified(ev.ErrorType, 0, ev.Error); errors.Is(err, warren.ErrUnavailable) {
		err = brokenError{err}
	}
	return ev, err
}

// follow writes the command's output until it ends, over as many connections as that takes.
func (p *Process) follow(ctx context.Context, fail context.CancelCauseFunc) (int, error) {
	defer func() { _ = p.conn.Load().CloseNow() }()
	for {
		ev, err := p.next(ctx)
		if errors.As(err, new(brokenError)) && ctx.Err() == nil {
			err = p.reconnect(ctx)
		}
		if err != nil {
			return -1, cause(ctx, err)
		}
		switch ev.Type {
		case "stdout":
			err = p.stdout.write(ev.Offset, ev.Data)
		case "stderr":
			err = p.stderr.write(ev.Offset, ev.Data)
		case "exit":
			p.exitCause = ev.Cause
			// A terminal's output is for the eye, and a gap in it has scrolled by.
			if lost := p.stdout.lost + p.stderr.lost; lost > 0 && p.size.Load() == nil {
				return ev.ExitCode, fmt.Errorf(
					"%w: the command wrote %d bytes more than the guest could keep while the connection was down",
					ErrOutputLost, lost)
			}
			return ev.ExitCode, nil
		}
		if err != nil {
			err = streamError{fmt.Errorf("write the command's %s: %w", ev.Type, err)}
			fail(err)
			return -1, err
		}
	}
}

func (p *Process) reconnect(ctx context.Context) error {
	_ = p.conn.Load().CloseNow()
	err := poll(ctx, func() (bool, error) {
		// Connecting to a stopped sandbox would start it again.
		if err := p.checkSandbox(ctx); err != nil {
			return false, err
		}
		if err := p.dial(ctx); err != nil {
			return false, err
		}
		err := p.begin(ctx, map[string]any{
			"type": "reconnect", "command_id": p.id, "encoding": "base64",
			"stdout_offset": p.stdout.next, "stderr_offset": p.stderr.next,
		})
		return err == nil, err
	})
	switch {
	case errors.Is(err, warren.ErrUnavailable):
		// The command did start, so the error must not say that trying again is safe.
		return fmt.Errorf("lost the command, which may still be running, after trying for %s: %s", outageLimit, err.Error())
	case err == nil:
		p.sendSize(ctx)
	}
	return err
}

// sendSize sends the terminal's size. It drops a failure: the connection is then broken, and the next one gets the size.
func (p *Process) sendSize(ctx context.Context) {
	if size := p.size.Load(); size != nil && size.Cols != 0 && size.Rows != 0 {
		_ = wsjson.Write(ctx, p.conn.Load(), map[string]any{"type": "resize", "cols": size.Cols, "rows": size.Rows})
	}
}

// stream puts the chunks of stdout or stderr in line by their offsets.
type stream struct {
	w    io.Writer // nil drops the output
	next int64     // the offset after the last byte written
	lost int64     // bytes that the guest skipped
}

// write passes on the part of a chunk that is new.
func (s *stream) write(offset int64, data []byte) error {
	end := offset + int64(len(data))
	if offset < 0 || end <= s.next {
		return nil
	}
	if offset < s.next {
		data = data[s.next-offset:]
	} else if s.w != nil {
		s.lost += offset - s.next
	}
	s.next = end
	if s.w == nil {
		return nil
	}
	_, err := s.w.Write(data)
	return err
}
