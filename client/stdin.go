package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/warren-sandbox/warren"
)

const (
	// inputPiece is the size of one Read of a command's input.
	inputPiece = 64 << 10
	// inputBatch is how many pieces are read ahead, to share one request.
	inputBatch = 16
	// inputDoubt is how long a failed delivery waits to see whether the command had just ended.
	inputDoubt = 2 * time.Second
)

// feed sends r to the command's stdin until r or ctx ends.
//
// Input goes in requests of its own and not on the WebSocket, whose messages
// have no acknowledgement: only so is it known, after a broken connection,
// whether the command got every byte.
func (p *Process) feed(ctx context.Context, fail context.CancelCauseFunc, r io.Reader) {
	terminal := p.size.Load() != nil
	pieces := make(chan []byte, inputBatch)
	var readErr error // set before pieces closes
	go func() {
		defer close(pieces)
		buf := make([]byte, inputPiece)
		for readErr == nil {
			var n int
			n, readErr = r.Read(buf)
			if n == 0 {
				continue
			}
			select {
			case pieces <- bytes.Clone(buf[:n]):
			case <-ctx.Done():
				return
			}
		}
	}()

	for {
		batch, more := gather(ctx, pieces)
		if ctx.Err() != nil {
			return
		}
		if !more && !errors.Is(readErr, io.EOF) {
			fail(streamError{fmt.Errorf("read the command's stdin: %w", readErr)})
			return
		}
		if !more && terminal {
			batch = append(batch, 0x04) // A terminal's input can't be closed; this is Ctrl-D.
		}
		err := p.deliver(ctx, batch, !more && !terminal)
		lostKeystroke := terminal && more && !stdinGone(err) // It is seen, and typed again.
		if err == nil || lostKeystroke {
			if more {
				continue
			}
			return
		}
		if !stdinGone(err) {
			select {
			case <-ctx.Done():
			case <-time.After(inputDoubt):
				fail(streamError{fmt.Errorf("%w, so the command was killed: %s", ErrInputLost, err.Error())})
			}
		}
		return
	}
}

// gather waits for one piece and adds those that are ready. more is false after the last.
func gather(ctx context.Context, pieces <-chan []byte) (batch []byte, more bool) {
	select {
	case batch, more = <-pieces:
	case <-ctx.Done():
	}
	for n := 1; more && n < inputBatch; n++ {
		select {
		case piece, ok := <-pieces:
			batch = append(batch, piece...)
			more = ok
		default:
			return batch, true
		}
	}
	return batch, more
}

// deliver sends a batch once. It waits for a node that is down, since a request that never left can be repeated.
func (p *Process) deliver(ctx context.Context, batch []byte, thenClose bool) error {
	q := url.Values{"command_id": {p.id}}
	if thenClose {
		q.Set("close", "true")
	}
	path := p.route("/execute/stream/stdin?" + q.Encode())
	var sent error
	err := poll(ctx, func() (bool, error) {
		_, sent = exchange[none](ctx, p.client, http.MethodPost, path, "application/octet-stream", bytes.NewReader(batch))
		if neverLeft(sent) {
			return false, sent
		}
		return true, nil
	})
	if err != nil {
		return err
	}
	return sent
}

// stdinGone reports a command that has closed its input or ended, as "head" does. That is no fault.
func stdinGone(err error) bool {
	return errors.Is(err, warren.ErrConflict) || errors.Is(err, warren.ErrNotFound)
}
