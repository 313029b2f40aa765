// Package tunnel has what both ends of a TCP tunnel share. A tunnel is yamux over
// a WebSocket. Each stream opens with a version and a port, and is answered with
// one status byte.
package tunnel

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/coder/websocket"
	"github.com/hashicorp/yamux"
)

// Version is the first byte of a stream. The port follows, in two, big-endian.
const Version = 1

// The statuses of a stream.
const (
	Connected byte = iota
	PortNotAllowed
	DialFailed
	BadVersion
)

// Open starts a session, which lasts no longer than ctx. begin is yamux's Client or Server.
func Open(ctx context.Context, ws *websocket.Conn, begin func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error)) (*yamux.Session, error) {
	config := yamux.DefaultConfig()
	// A stream that is closed in one direction can go on in the other for any time.
	config.LogOutput, config.ConnectionWriteTimeout, config.StreamCloseTimeout = io.Discard, time.Minute, 0
	return begin(websocket.NetConn(ctx, ws, websocket.MessageBinary), config)
}

// Stream gives a yamux stream, whose Close ends only its writing, TCP's two ways to close.
type Stream struct{ net.Conn }

// CloseWrite tells the other end that no more is coming.
func (s Stream) CloseWrite() error { return s.Conn.Close() }

// Close also ends any read or write.
func (s Stream) Close() error {
	_ = s.SetDeadline(time.Now())
	return s.Conn.Close()
}
