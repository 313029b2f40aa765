package dataplane

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/client"
)

var errClientGone = errors.New("the client is gone")

// socket is one exec WebSocket, which serves one command. Reading messages,
// sending output, feeding stdin and killing each have a goroutine, so that none
// of them waits on another.
type socket struct {
	*server
	target Target
	conn   *websocket.Conn
	box    *outbox
	stdin  *stdinQueue

	opened  chan opening  // holds the one execute or reconnect
	killed  chan struct{} // holds a kill that is still to be carried out
	resized chan size     // holds the latest size that is still to be set

	// client ends when the client has left, or has sent what can't be served.
	client context.Context
	drop   context.CancelCauseFunc
	// sent counts messages, and heard counts messages and pings.
	sent, heard atomic.Int64
}

func (s *server) socket(w http.ResponseWriter, r *http.Request, t Target) {
	if s.closing.Err() != nil {
		refuseWhileClosing(w)
		return
	}
	k := &socket{
		server: s, target: t, stdin: newStdinQueue(),
		opened: make(chan opening, 1), killed: make(chan struct{}, 1), resized: make(chan size, 1),
	}
	hijacker := &outboxHijacker{ResponseWriter: w}
	conn, err := websocket.Accept(hijacker, r, &websocket.AcceptOptions{
		Subprotocols: []string{subprotocol},
		OnPingReceived: func(context.Context, []byte) bool {
			k.heard.Add(1)
			return true
		},
	})
	if err != nil {
		return // Accept has answered.
	}
	k.conn, k.box = conn, hijacker.box
	k.client, k.drop = context.WithCancelCause(context.Background())
	k.serve(r.Context())
}

func (k *socket) serve(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer k.drop(nil)
	defer k.stdin.close()
	defer func() { _ = k.conn.CloseNow() }()

	read := make(chan struct{})
	tasks.Go(func() {
		defer close(read)
		k.read()
	})
	tasks.Go(k.watchClient)

	ctx, cancel := k.untilClosing(ctx)
	defer cancel(nil)
	o, f := k.awaitOpening(ctx)
	var a *attachment
	if f == nil {
		// A client's leaving doesn't stop this: it may have sent a kill first.
		a, f = k.attach(ctx, k.target.Guest, o.order)
	}
	if f != nil {
		k.refuse(o, f)
		return
	}
	defer a.stop(nil)
	defer context.AfterFunc(k.client, func() { a.stop(context.Cause(k.client)) })()

	// Input and kills that were received are delivered even if the client has left.
	feeding, stopFeeding := context.WithCancel(ctx)
	defer stopFeeding()
	tasks.Go(func() {
		if f := k.stdin.feed(feeding, k.target.Guest, a.ID); f != nil {
			a.stop(f)
		}
	})
	tasks.Go(func() { k.passKills(ctx, a, read) })
	tasks.Go(func() { k.passSizes(a) })

	exit, f := k.relay(a, o.base64)
	a.stop(nil)
	switch {
	case f == nil:
		stopFeeding()
		k.target.Release()
		k.finish(exited{"exit", exit.ExitCode, exit.Cause})
	case !f.lost():
		stopFeeding()
		k.finish(failed{"error", f.kind, f.message})
	case k.client.Err() != nil:
		k.afterClient(feeding, read)
	case k.closing.Err() != nil:
		_ = k.conn.Close(websocket.StatusGoingAway, errClosing.Error())
	default:
		_ = k.conn.Close(websocket.StatusInternalError, "lost the connection to the sandbox")
	}
}

func (k *socket) awaitOpening(ctx context.Context) (opening, *failure) {
	var err error
	select {
	case o := <-k.opened:
		return o, nil
	case <-k.client.Done():
		err = context.Cause(k.client)
		if errors.Is(err, errClientGone) && len(k.opened) > 0 {
			return <-k.opened, nil
		}
	case <-ctx.Done():
		err = ctx.Err()
	case <-time.After(k.waits.answer):
		err = warren.Errorf(warren.ErrInvalid, "no execute or reconnect message came within %v", k.waits.answer)
	}
	return opening{}, explain(ctx, commandError, err)
}

// refuse ends a socket that has sent no started. A plain close is the only one
// after which both SDKs send their execute again, under the same command_id.
func (k *socket) refuse(o opening, f *failure) {
	if f.lost() && (o.exec == nil || k.closing.Err() != nil) {
		_ = k.conn.Close(websocket.StatusNormalClosure, "try again")
		return
	}
	k.finish(failed{"error", f.kind, f.message})
}

// relay sends started and then the command's output.
func (k *socket) relay(a *attachment, base64 bool) (client.Event, *failure) {
	k.send(started{"started", a.ID, a.PID})
	streams := map[client.EventKind]*text{client.Stdout: {}, client.Stderr: {}}
	exit, f := a.follow(func(e client.Event) error {
		if err := k.box.room(a.ctx); err != nil {
			return err
		}
		if base64 {
			k.send(output{streamName(e.Kind), e.Data, e.Offset})
		} else if data, offset := streams[e.Kind].add(e.Data, e.Offset); len(data) > 0 {
			k.send(output{streamName(e.Kind), string(data), offset})
		}
		return nil
	})
	for kind, stream := range streams {
		if data, offset := stream.end(); len(data) > 0 && (f == nil || f.kind == typeTimeout) {
			k.send(output{streamName(kind), string(data), offset})
		}
	}
	return exit, f
}

// send writes one message as one frame. It never blocks.
func (k *socket) send(message any) {
	k.sent.Add(1)
	if k.conn.Write(context.Background(), websocket.MessageText, marshal(message)) != nil {
		k.drop(errClientGone)
	}
}

// finish sends the last message, and closes once the client has read it, which
// a pong shows. An earlier close could reset the connection, and take unread
// output with it.
func (k *socket) finish(last any) {
	k.stdin.close()
	k.send(last)
	ctx, cancel := context.WithTimeout(k.closing, k.waits.stall)
	defer cancel()
	// A ping doesn't notice that its client has left.
	defer context.AfterFunc(k.client, func() {
		if errors.Is(context.Cause(k.client), errClientGone) {
			cancel()
		}
	})()
	_ = k.conn.Ping(ctx)
	_ = k.conn.Close(websocket.StatusNormalClosure, "")
}

// afterClient reads what a client sent before it left, which may hold a kill,
// and waits while the command takes the input that is queued.
func (k *socket) afterClient(feeding context.Context, read <-chan struct{}) {
	k.stdin.close()
	select {
	case <-read:
	case <-time.After(k.waits.grace):
	}
	_ = k.conn.CloseNow()
	for st := k.stdin.state(); !st.fed; st = k.stdin.state() {
		select {
		case <-st.changed:
		case <-feeding.Done():
			return
		case <-time.After(k.waits.stdin):
			return
		}
	}
}

// passKills runs until the last message has been read.
func (k *socket) passKills(ctx context.Context, a *attachment, read <-chan struct{}) {
	for {
		select {
		case <-k.killed:
		case <-read:
			if len(k.killed) == 0 {
				return
			}
			<-k.killed
		}
		// No client reconnects after a kill, so a failure must be its last word.
		if f := k.kill(ctx, k.target.Guest, a.ID); f != nil && f.status != http.StatusNotFound {
			a.stop(f.once())
		}
	}
}

func (k *socket) passSizes(a *attachment) {
	for {
		select {
		case s := <-k.resized:
			// A broken connection shows in the output.
			_ = a.Resize(s.Cols, s.Rows)
		case <-a.ctx.Done():
			return
		}
	}
}
