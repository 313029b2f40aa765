package dataplane

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
)

// order asks for a command: a new one if exec is set, or else one that exists.
type order struct {
	exec   *wire.Exec
	attach wire.Attach
}

// attachment is one client's hold on a command's output.
type attachment struct {
	*client.Command
	// ctx ends with the attachment, and its cause says why.
	ctx  context.Context
	stop context.CancelCauseFunc

	// timeout and due are zero unless this client set a timeout.
	timeout time.Duration
	due     time.Time
	grace   time.Duration

	// ends has the offset that follows each stream's output so far, and dropped counts the bytes that the guest skipped.
	ends    map[client.EventKind]int64
	dropped int64
}

// attach carries out o. The caller must stop the attachment.
func (s *server) attach(ctx context.Context, guest *client.Client, o order) (*attachment, *failure) {
	a := &attachment{grace: s.waits.grace}
	a.ends = map[client.EventKind]int64{client.Stdout: o.attach.Stdout, client.Stderr: o.attach.Stderr}
	a.ctx, a.stop = context.WithCancelCause(ctx)
	defer time.AfterFunc(s.waits.answer, func() { a.stop(errGuestSilent) }).Stop()

	var err error
	if o.exec == nil {
		a.Command, err = guest.Attach(a.ctx, o.attach)
	} else {
		a.Command, err = guest.Exec(a.ctx, *o.exec)
		if o.exec.Timeout > 0 {
			a.timeout, a.due = o.exec.Timeout, time.Now().Add(o.exec.Timeout)
		}
	}
	if err != nil {
		defer a.stop(nil)
		return nil, explain(a.ctx, commandError, err)
	}
	return a, nil
}

// follow passes the command's output to emit, and returns its exit. The
// command stalls while emit blocks.
func (a *attachment) follow(emit func(client.Event) error) (client.Event, *failure) {
	for {
		event, err := a.next()
		switch {
		case err != nil:
		case event.Kind == client.Exit:
			err = a.reportDropped(emit)
		default:
			err = a.pass(event, emit)
		}
		if err != nil {
			return client.Event{}, explain(a.ctx, commandError, err)
		}
		if event.Kind == client.Exit {
			return event, nil
		}
	}
}

func (a *attachment) pass(output client.Event, emit func(client.Event) error) error {
	a.dropped += max(output.Offset-a.ends[output.Kind], 0)
	a.ends[output.Kind] = output.Offset + int64(len(output.Data))
	return emit(output)
}

// reportDropped says on stderr that output is missing, since the SDKs pass over a gap in the offsets.
func (a *attachment) reportDropped(emit func(client.Event) error) error {
	if a.dropped == 0 {
		return nil
	}
	line := fmt.Appendf(nil, "warren: %d bytes of output were dropped while no client was attached\n", a.dropped)
	return a.pass(client.Event{Kind: client.Stderr, Offset: a.ends[client.Stderr], Data: line}, emit)
}

// next doesn't count on the guest to report a timeout. Only time spent waiting
// for the guest is held against it, since a slow client also delays the report.
func (a *attachment) next() (client.Event, error) {
	if a.timeout > 0 {
		defer time.AfterFunc(max(time.Until(a.due), 0)+a.grace, func() { a.stop(overdue(a.timeout)) }).Stop()
	}
	return a.Next()
}

func overdue(timeout time.Duration) *failure {
	return &failure{http.StatusBadRequest, typeTimeout,
		fmt.Sprintf("the command timed out after %v, and the sandbox hasn't confirmed that it ended", timeout)}
}

// kill outlives ctx, because the client that asked for it may have left.
func (s *server) kill(ctx context.Context, guest *client.Client, id string) *failure {
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), s.waits.answer, errGuestSilent)
	defer cancel()
	if err := guest.Kill(ctx, id); err != nil {
		return explain(ctx, commandError, err)
	}
	return nil
}

// untilClosing returns a context that also ends when the server is going away.
func (s *server) untilClosing(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(s.closing, func() { cancel(errClosing) })
	return ctx, func(cause error) {
		stop()
		cancel(cause)
	}
}

func streamName(kind client.EventKind) string {
	if kind == client.Stderr {
		return "stderr"
	}
	return "stdout"
}
