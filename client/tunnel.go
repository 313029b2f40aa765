package client

import (
	"context"
	"io"
	"math"
	"net"
	"net/http"
	"time"

	"github.com/coder/websocket"
	"github.com/libp2p/go-yamux/v5"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/tunnel"
)

// Conn is a TCP connection to a server in a sandbox, which it keeps awake. If it
// breaks, reads and writes give an error, and never a clean end.
type Conn struct {
	net.Conn
	stream  tunnel.Stream
	session *yamux.Session
}

// CloseWrite makes the server read EOF, and leaves its answer to be read.
func (c *Conn) CloseWrite() error { return c.stream.CloseWrite() }

// Close gives the server a minute to take what has been written. To know that it
// has, call [Conn.CloseWrite] and read to the end first.
func (c *Conn) Close() error {
	if err := c.stream.Close(); err == nil {
		c.flush()
	}
	return c.session.Close()
}

// flush returns once all that was written has reached the node. It asks for port 0,
// and waits for the refusal, since a ping would overtake data that is still queued.
func (c *Conn) flush() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = c.session.Close() })
	defer stop()
	if last, err := c.session.OpenStream(ctx); err == nil {
		_, _ = last.Write([]byte{tunnel.Version, 0, 0})
		_, _ = last.Read(make([]byte, 1))
	}
}

// Reset closes the connection at once, so that the server sees it fail.
func (c *Conn) Reset() error {
	_ = c.stream.Reset()
	return c.session.Close()
}

// DialPort connects to a port on a sandbox's loopback. ctx bounds only that. If
// the connection isn't accepted, the error is a [warren.ErrUnavailable].
func (c *Client) DialPort(ctx context.Context, sandbox string, port int) (*Conn, error) {
	if err := checkPort(port); err != nil {
		return nil, err
	}
	id, err := c.sandboxID(ctx, sandbox)
	if err != nil {
		return nil, err
	}
	ws, err := c.upgrade(ctx, prefix+"/"+id+"/tunnel")
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = ws.CloseNow() })
	conn, status, err := openStream(ctx, ws, port)
	stillOpen := stop()
	if stillOpen && err == nil && status == tunnel.Connected {
		return conn, nil
	}
	_ = ws.CloseNow()
	if err != nil || ctx.Err() != nil {
		return nil, c.transportError(ctx, err, true)
	}
	return nil, warren.Errorf(warren.ErrUnavailable,
		"the sandbox took no connection on port %d: nothing listens there, or it has too many open", port)
}

func checkPort(port int) error {
	if port < 1 || port > math.MaxUint16 {
		return warren.Invalidf("port", "port must be from 1 to %d", math.MaxUint16)
	}
	return nil
}

func openStream(ctx context.Context, ws *websocket.Conn, port int) (*Conn, byte, error) {
	session, err := tunnel.Open(context.WithoutCancel(ctx), ws, yamux.Client)
	if err != nil {
		return nil, 0, err
	}
	opened, err := session.OpenStream(ctx)
	if err != nil {
		return nil, 0, err
	}
	stream := tunnel.Stream{Stream: opened}
	if _, err := stream.Write([]byte{tunnel.Version, byte(port >> 8), byte(port)}); err != nil {
		return nil, 0, err
	}
	var status [1]byte
	if _, err := io.ReadFull(stream, status[:]); err != nil {
		return nil, 0, err
	}
	return &Conn{stream, stream, session}, status[0], nil
}

// upgrade opens a WebSocket.
func (c *Client) upgrade(ctx context.Context, path string) (*websocket.Conn, error) {
	options := &websocket.DialOptions{HTTPClient: c.http, HTTPHeader: http.Header{"X-Api-Key": {c.key}}}
	//nolint:bodyclose // Dial owns the body.
	conn, resp, err := websocket.Dial(ctx, c.endpoint+path, options)
	switch {
	case err != nil && resp != nil:
		return nil, c.refusal(resp)
	case err != nil:
		return nil, c.transportError(ctx, err, true)
	}
	return conn, nil
}
