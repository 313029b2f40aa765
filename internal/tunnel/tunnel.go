// Package tunnel has what both ends of a TCP tunnel share. A tunnel is yamux over
// a WebSocket. Each stream opens with a version and a port, and is answered with
// one status byte. Of the two libraries for yamux, only libp2p's can reset a stream.
package tunnel

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/coder/websocket"
	"github.com/libp2p/go-yamux/v5"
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

// maxStreams bounds a session's streams, each of which can hold a window of data.
const maxStreams = 512

// Open starts a session, which lasts no longer than ctx. begin is yamux's Client or Server.
func Open(
	ctx context.Context, ws *websocket.Conn,
	begin func(net.Conn, *yamux.Config, func() (yamux.MemoryManager, error)) (*yamux.Session, error),
) (*yamux.Session, error) {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	config.ConnectionWriteTimeout = time.Minute
	config.MaxIncomingStreams = maxStreams
	config.MaxStreamWindowSize = config.InitialStreamWindowSize
	return begin(websocket.NetConn(ctx, ws, websocket.MessageBinary), config, nil)
}

// Stream is one TCP connection.
type Stream struct{ *yamux.Stream }

// Read gives all of a stream that was whole, even once its session has ended, when
// yamux would fail to acknowledge it.
func (s Stream) Read(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	if n > 0 {
		return n, nil
	}
	return 0, err
}

// CloseWrite has nothing to do once the session has ended. A failure would
// cut off what the other end sent before it left.
func (s Stream) CloseWrite() error {
	if err := s.Stream.CloseWrite(); err != nil && !s.Session().IsClosed() {
		return err
	}
	return nil
}
