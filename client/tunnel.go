package client

import (
	"context"
	"io"
	"math"
	"net"
	"net/http"

	"github.com/coder/websocket"
	"github.com/hashicorp/yamux"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/tunnel"
)

// Conn is a TCP connection to a server in a sandbox, which it keeps awake.
type Conn interface {
	net.Conn
	// CloseWrite makes the server read EOF, and leaves its answer to be read.
	CloseWrite() error
}

// DialPort connects to a port on a sandbox's loopback. ctx bounds only that. If
// nothing accepts the connection, the error is a [warren.ErrUnavailable].
func (c *Client) DialPort(ctx context.Context, sandbox string, port int) (Conn, error) {
	if port < 1 || port > math.MaxUint16 {
		return nil, warren.Invalidf("port", "port must be from 1 to %d", math.MaxUint16)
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
	conn, status, err := openStream(ws, port)
	if stop() && err == nil && status == tunnel.Connected {
		return conn, nil
	}
	if _ = ws.CloseNow(); err != nil || ctx.Err() != nil {
		return nil, c.transportError(ctx, err, true)
	}
	return nil, warren.Errorf(warren.ErrUnavailable, "nothing in the sandbox accepted a connection on port %d", port)
}

func openStream(ws *websocket.Conn, port int) (Conn, byte, error) {
	session, err := tunnel.Open(context.Background(), ws, yamux.Client)
	if err != nil {
		return nil, 0, err
	}
	stream, err := session.Open()
	if err == nil {
		_, err = stream.Write([]byte{tunnel.Version, byte(port >> 8), byte(port)})
	}
	var status [1]byte
	if err == nil {
		_, err = io.ReadFull(stream, status[:])
	}
	return tunnelConn{tunnel.Stream{Conn: stream}, session}, status[0], err
}

// tunnelConn is the one stream of a session.
type tunnelConn struct {
	tunnel.Stream
	session *yamux.Session
}

func (t tunnelConn) Close() error {
	_ = t.Stream.Close()
	return t.session.Close()
}

// upgrade opens a WebSocket.
func (c *Client) upgrade(ctx context.Context, path string) (*websocket.Conn, error) {
	//nolint:bodyclose // Dial owns the body.
	conn, resp, err := websocket.Dial(ctx, c.endpoint+path, &websocket.DialOptions{HTTPClient: c.http, HTTPHeader: http.Header{"X-Api-Key": {c.key}}})
	switch {
	case err != nil && resp != nil:
		return nil, c.refusal(resp)
	case err != nil:
		return nil, c.transportError(ctx, err, true)
	}
	return conn, nil
}
