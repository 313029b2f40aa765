package dataplane

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"io"
	"time"

	"github.com/warren-sandbox/warren"
)

const (
	maxClientMessage = 16 << 20
	// maxEarlyInput bounds what may precede the execute or reconnect.
	maxEarlyInput = 1 << 20
)

// inbox is what reading a socket has learnt so far.
type inbox struct {
	*socket
	opening *opening
	// early holds input until its encoding is known. An empty string closes stdin.
	early     []string
	earlySize int
}

// read runs until the connection ends. It goes on after a bad message, to
// answer pings and the close, and to act on a kill.
func (k *socket) read() {
	defer k.drop(errClientGone)
	k.conn.SetReadLimit(-1)
	in := &inbox{socket: k}
	for {
		_, r, err := k.conn.Reader(context.Background())
		if err != nil {
			return
		}
		message, err := io.ReadAll(io.LimitReader(r, maxClientMessage+1))
		if err == nil && len(message) > maxClientMessage {
			_, err = io.Copy(io.Discard, r)
		}
		if err != nil {
			return
		}
		k.heard.Add(1)
		if err := in.handle(message); err != nil {
			k.stdin.close()
			k.drop(explain(context.Background(), commandError, err))
		}
	}
}

func (in *inbox) handle(message []byte) error {
	if len(message) > maxClientMessage {
		return warren.Errorf(warren.ErrInvalid, "a message is over %d MiB; send input in smaller pieces, or upload it", maxClientMessage>>20)
	}
	var head typed
	if err := json.Unmarshal(message, &head); err != nil {
		return warren.Errorf(warren.ErrInvalid, `a message must be one JSON object with a "type"`)
	}
	switch head.Type {
	case "execute":
		return in.begin(parseExecute(message, in.target.Run))
	case "reconnect":
		return in.begin(parseReconnect(message))
	case "input":
		var m inputMessage
		if err := decodeMessage(message, &m); err != nil || m.Data == "" {
			return err
		}
		return in.input(m.Data)
	case "close_stdin":
		if err := decodeMessage(message, &head); err != nil {
			return err
		}
		return in.input("")
	case "kill":
		if err := decodeMessage(message, &head); err != nil {
			return err
		}
		signal(in.killed)
		return nil
	case "resize":
		var m resizeMessage
		if err := decodeMessage(message, &m); err != nil {
			return err
		}
		select {
		case <-in.resized:
		default:
		}
		in.resized <- m.size
		return nil
	case "ssh_agent_data", "ssh_agent_close":
		return noAgentForwarding(head.Type)
	}
	return warren.Invalidf("type", "message type %q is unknown; use execute, reconnect, input, close_stdin, resize or kill", head.Type)
}

func (in *inbox) begin(o opening, err error) error {
	if err != nil {
		return err
	}
	if in.opening != nil {
		return warren.Errorf(warren.ErrInvalid, "this connection has its command; open another for the next")
	}
	if in.client.Err() != nil {
		return nil // It has been refused for an earlier message.
	}
	in.opening = &o
	for _, data := range in.early {
		if err := in.input(data); err != nil {
			return err
		}
	}
	in.early = nil
	in.opened <- o
	return nil
}

func (in *inbox) input(data string) error {
	if in.opening == nil {
		in.earlySize += len(data) + pieceCost
		if in.earlySize > maxEarlyInput {
			return warren.Errorf(warren.ErrInvalid, "over %d MiB of input came before any execute or reconnect", maxEarlyInput>>20)
		}
		in.early = append(in.early, data)
		return nil
	}
	// An SDK can kill only through this socket, so its input may not block it
	// for long. A stream of raw bytes is a pipe, which waits.
	if !in.opening.base64 {
		in.stdin.put([]byte(data), in.waits.stdin)
		return nil
	}
	piece, err := base64.StdEncoding.DecodeString(data)
	if err != nil || len(piece) == 0 && data != "" {
		return warren.Invalidf("data", "data must be base64, as this connection's encoding says")
	}
	in.stdin.put(piece, 0)
	return nil
}

// watchClient drops a client that has died. One that has read all its output
// must answer a ping soon. One that hasn't may only be slow, with the ping
// queued behind that output, so it has longer, and any traffic will do.
func (k *socket) watchClient() {
	var caughtUp, traffic int64
	for alive := time.Now(); ; {
		select {
		case <-k.client.Done():
			return
		case <-k.box.dead:
			k.drop(errClientGone)
			return
		case <-time.After(k.waits.beat):
		}
		sent := k.sent.Load()
		if k.ping() {
			caughtUp, alive = sent, time.Now()
		}
		// Pongs go unread while input is backed up.
		if now := k.sent.Load() + k.heard.Load(); now != traffic || k.stdin.state().full {
			traffic, alive = now, time.Now()
		}
		limit := k.waits.answer
		if k.sent.Load() != caughtUp {
			limit = k.waits.stall
		}
		if time.Since(alive) > limit {
			k.drop(errClientGone)
			_ = k.conn.CloseNow()
		}
	}
}

func (k *socket) ping() bool {
	// The library closes a connection whose context ends during a write, so
	// this one ends only by its own timeout.
	ctx, cancel := context.WithTimeout(context.Background(), k.waits.beat)
	defer cancel()
	return k.conn.Ping(ctx) == nil
}
