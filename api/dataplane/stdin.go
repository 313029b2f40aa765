package dataplane

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	// maxQueuedInput is how much unread input a kill can pass at once.
	maxQueuedInput = 8 << 20
	// pieceCost makes small pieces of input count for what they take.
	pieceCost = 64
)

// stdinQueue holds a WebSocket's input for a command that is slow to read it, so
// that the messages behind it are still read.
type stdinQueue struct {
	mu     sync.Mutex
	pieces [][]byte // an empty one closes stdin
	size   int
	// closed means that nothing more is taken; gap, that this cost some input.
	closed, gap bool
	// fed means that feed has returned.
	fed bool
	// changed is closed and replaced at every change.
	changed chan struct{}
}

func newStdinQueue() *stdinQueue { return &stdinQueue{changed: make(chan struct{})} }

// change runs f under the lock, and wakes all who wait.
func (q *stdinQueue) change(f func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	f()
	close(q.changed)
	q.changed = make(chan struct{})
}

// queueState is a view of a queue that is good until changed is closed.
type queueState struct {
	full, empty, atClose, closed, gap, fed bool
	changed                                <-chan struct{}
}

func (q *stdinQueue) state() queueState {
	q.mu.Lock()
	defer q.mu.Unlock()
	return queueState{
		full:    q.size >= maxQueuedInput && !q.closed,
		empty:   len(q.pieces) == 0,
		atClose: len(q.pieces) > 0 && len(q.pieces[0]) == 0,
		closed:  q.closed,
		gap:     q.gap,
		fed:     q.fed,
		changed: q.changed,
	}
}

// put waits for room and adds a piece. If the command reads nothing for
// patience, this and all later input is dropped. Zero patience never runs out.
func (q *stdinQueue) put(piece []byte, patience time.Duration) {
	for st := q.state(); st.full; st = q.state() {
		var spent <-chan time.Time
		if patience > 0 {
			spent = time.After(patience)
		}
		select {
		case <-st.changed:
		case <-spent:
			q.change(func() { q.closed, q.gap = true, true })
		}
	}
	q.change(func() {
		if !q.closed {
			q.pieces, q.size = append(q.pieces, piece), q.size+len(piece)+pieceCost
		}
	})
}

func (q *stdinQueue) close() { q.change(func() { q.closed = true }) }

// Read never waits: it ends where the queue is empty or closes stdin.
func (q *stdinQueue) Read(p []byte) (n int, err error) {
	q.change(func() {
		for n < len(p) && len(q.pieces) > 0 && len(q.pieces[0]) > 0 {
			m := copy(p[n:], q.pieces[0])
			n, q.size, q.pieces[0] = n+m, q.size-m, q.pieces[0][m:]
			if len(q.pieces[0]) == 0 {
				q.pop()
			}
		}
	})
	if n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (q *stdinQueue) pop() {
	q.pieces[0] = nil
	q.pieces, q.size = q.pieces[1:], q.size-pieceCost
}

// feed delivers the queue to a command until it is closed and empty. It fails
// if a command that may still be reading has missed some of its input.
func (q *stdinQueue) feed(ctx context.Context, guest *client.Client, id string) *failure {
	defer q.change(func() { q.closed, q.fed, q.pieces, q.size = true, true, nil, 0 })
	for ctx.Err() == nil {
		var err error
		switch st := q.state(); {
		case st.atClose:
			q.change(q.pop)
			err = guest.Input(ctx, id, strings.NewReader(""), true)
		case !st.empty:
			err = guest.Input(ctx, id, q, false)
		case st.gap:
			return &failure{http.StatusConflict, typeNotRead,
				"input was dropped, because the command left too much of it unread for too long; upload large input as a file"}
		case st.closed:
			return nil
		default:
			select {
			case <-st.changed:
			case <-ctx.Done():
			}
		}
		if stdinGone(err) {
			return nil
		}
		if err != nil && ctx.Err() == nil {
			return &failure{http.StatusInternalServerError, commandError, clip("input may have been lost: " + err.Error())}
		}
	}
	return nil
}

// stdinGone reports whether err says that the command takes no more input. As
// with a pipe into head(1), that is no fault.
func stdinGone(err error) bool {
	refusal, ok := errors.AsType[*wire.Error](err)
	return ok && (refusal.Code == wire.CodeStdinClosed || refusal.Code == wire.CodeCommandNotFound || refusal.Code == wire.CodeCommandExpired)
}
