package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"
	"unicode"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	// patience bounds the wait for any one frame that a command isn't holding
	// up. It allows for a sync of a busy disk.
	patience = 5 * time.Minute
	// maxRefusal bounds the message of a guest's error.
	maxRefusal = 2048
)

// call is one connection. One goroutine may read while another writes.
type call struct {
	client *Client
	ctx    context.Context
	conn   net.Conn
	stop   func() bool
	in     *wire.Reader
	hello  wire.Hello // the guest's, once read
	// unhurried lifts patience, while a command sets the pace.
	unhurried bool
}

// start dials, and sends the hello, the call and any further frames in one write.
func (c *Client) start(ctx context.Context, t wire.Type, needs wire.Capabilities, args any, more ...byte) (*call, error) {
	opening, err := wire.AppendJSON(wire.Hello{Version: wire.Version, Capabilities: needs}.Append(nil), t, args)
	if err != nil {
		return nil, wire.Errorf(wire.CodeInvalid, "the request can't be sent to the guest: %v", err)
	}
	k := &call{client: c, ctx: ctx}
	dialCtx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if k.conn, err = c.dial(dialCtx); err != nil {
		return nil, k.fault(err)
	}
	k.in = wire.NewReader(k.conn)
	k.stop = context.AfterFunc(ctx, func() { _ = k.conn.Close() })
	if err := k.write(append(opening, more...)); err != nil {
		k.close()
		return nil, err
	}
	return k, nil
}

func (k *call) close() {
	k.stop()
	_ = k.conn.Close()
}

// fault gives an error of the transport or the protocol its class.
func (k *call) fault(err error) error {
	if cause := context.Cause(k.ctx); cause != nil {
		return fmt.Errorf("call the guest: %w", cause)
	}
	if ending := k.client.ending(); ending != nil {
		return warren.Errorf(warren.ErrUnavailable, "%w", ending)
	}
	return warren.Errorf(warren.ErrUnavailable, "no answer from the guest's agent: %w", err)
}

func (k *call) faultf(format string, args ...any) error {
	return k.fault(fmt.Errorf(format, args...))
}

func (k *call) deadline() time.Time {
	if k.unhurried {
		return time.Time{}
	}
	return time.Now().Add(patience)
}

func (k *call) write(frames []byte) error {
	_ = k.conn.SetWriteDeadline(k.deadline())
	if _, err := k.conn.Write(frames); err != nil {
		return k.fault(err)
	}
	return nil
}

// next moves to the guest's next frame. It returns a refusal as the error.
func (k *call) next() (wire.Type, error) {
	_ = k.conn.SetReadDeadline(k.deadline())
	if k.hello.Version == 0 {
		hello, err := k.in.Hello()
		if err != nil {
			return 0, k.fault(err)
		}
		if hello.Version == 0 {
			return 0, k.faultf("it claims protocol version 0")
		}
		k.hello = hello
	}
	t, err := k.in.Next()
	if err != nil {
		return 0, k.fault(err)
	}
	if t != wire.TypeError {
		return t, nil
	}
	var refusal wire.Error
	if err := k.decode(&refusal); err != nil {
		return 0, err
	}
	return 0, Sanitize(refusal)
}

// expect moves to the next frame, which must be of the given type.
func (k *call) expect(want wire.Type) error {
	t, err := k.next()
	if err == nil && t != want {
		return k.outOfTurn(t)
	}
	return err
}

func (k *call) outOfTurn(t wire.Type) error {
	return k.faultf("it sent a frame of type %d out of turn", t)
}

func (k *call) decode(v any) error {
	if err := k.in.JSON(v); err != nil {
		// A decoder's error can quote the guest.
		return k.fault(errors.New(printable(err.Error())))
	}
	return nil
}

// reply reads the call's result into v, unless v is nil.
func (k *call) reply(v any) error {
	if err := k.expect(wire.TypeReply); err != nil || v == nil {
		return err
	}
	return k.decode(v)
}

// stream sends r as data frames and an end frame, and reads the reply into v.
// It stops early if the guest refuses. An error from r is returned as it is.
// With eager it sends each read at once, and otherwise it fills its frames.
func (k *call) stream(r io.Reader, eager bool, v any) (sent int64, err error) {
	var answer error
	answered := make(chan struct{})
	// The guest owes no reply until the end frame, however long r takes.
	replies := *k
	replies.unhurried = true
	go func() {
		defer close(answered)
		answer = replies.reply(v)
	}()
	defer func() {
		k.close()
		<-answered
	}()

	buf := make([]byte, wire.HeaderSize+wire.MaxData+wire.HeaderSize)
	for ended := false; !ended; {
		n, err := fill(r, buf[wire.HeaderSize:][:wire.MaxData], eager)
		ended = errors.Is(err, io.EOF)
		if err != nil && !ended {
			return sent, err
		}
		frames := buf[:wire.HeaderSize+n]
		wire.PutHeader(frames, wire.TypeData)
		if ended {
			frames = wire.Append(frames, wire.TypeEnd, nil)
		}
		select {
		case <-answered:
			if answer == nil {
				return sent, k.outOfTurn(wire.TypeReply)
			}
			return sent, answer
		default:
		}
		if err := k.write(frames); err != nil {
			return sent, err
		}
		sent += int64(n)
	}
	if !k.unhurried {
		timeout := time.AfterFunc(patience, k.close)
		defer timeout.Stop()
	}
	<-answered
	return sent, answer
}

// fill reads into p. Unlike [io.ReadFull], it tells a source that has ended from
// one that was cut short.
func fill(r io.Reader, p []byte, eager bool) (n int, err error) {
	for err == nil && n < len(p) && (n == 0 || !eager) {
		var m int
		m, err = r.Read(p[n:])
		n += m
	}
	return n, err
}

// Sanitize makes a guest's refusal fit for logs, terminals and a switch on its code.
func Sanitize(e wire.Error) error {
	switch e.Code {
	case wire.CodeNotFound, wire.CodeIsDirectory, wire.CodePermission, wire.CodeNoSpace,
		wire.CodeInvalid, wire.CodeCommandNotFound, wire.CodeCommandExpired,
		wire.CodeCommandTimeout, wire.CodeTooManyCommands, wire.CodeStdinClosed, wire.CodeUnsupported,
		wire.CodeExists, wire.CodeMountFailed:
	default:
		e.Code = wire.CodeFailed
	}
	e.Message = printable(e.Message)
	return &e
}

func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, s[:min(len(s), maxRefusal)])
}
