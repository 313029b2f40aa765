package dataplane

import (
	"context"
	"encoding/binary"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/hashicorp/yamux"

	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/internal/relay"
	"github.com/warren-sandbox/warren/internal/tunnel"
)

// maxStreams bounds one tunnel's streams, each of which can hold a window of data.
const maxStreams = 512

// tunnel carries TCP connections to the sandbox's ports. Each of them is authorized
// and wakes the sandbox, so a tunnel with none lets it go idle.
func (s *server) tunnel(w http.ResponseWriter, r *http.Request) {
	t, err := s.open(r)
	if err != nil {
		reply.Error(w, err)
		return
	}
	t.Release()
	ws, err := websocket.Accept(w, r, nil)
	if err != nil {
		return // Accept has answered.
	}
	defer func() { _ = ws.CloseNow() }()
	var streams sync.WaitGroup
	defer streams.Wait()
	ctx, cancel := s.untilClosing(r.Context())
	defer cancel(nil)
	session, err := tunnel.Open(ctx, ws, yamux.Server)
	if err != nil {
		return
	}
	for session.NumStreams() <= maxStreams {
		stream, err := session.Accept()
		if err != nil {
			break
		}
		streams.Go(func() { s.forward(r.WithContext(ctx), tunnel.Stream{Conn: stream}) })
	}
	_ = session.Close()
}

func (s *server) forward(r *http.Request, stream tunnel.Stream) {
	defer stream.Close()
	answer := func(status byte) { _, _ = stream.Write([]byte{status}) }
	var header [3]byte
	_ = stream.SetReadDeadline(time.Now().Add(s.waits.answer))
	if _, err := io.ReadFull(stream, header[:]); err != nil {
		return
	}
	_ = stream.SetReadDeadline(time.Time{})
	port := binary.BigEndian.Uint16(header[1:])
	if header[0] != tunnel.Version {
		answer(tunnel.BadVersion)
		return
	} else if port == 0 {
		answer(tunnel.PortNotAllowed)
		return
	}
	t, err := s.open(r)
	if err != nil {
		answer(tunnel.DialFailed)
		return
	}
	defer t.Release()
	dialing, cancel := context.WithTimeout(r.Context(), s.waits.answer)
	defer cancel()
	server, err := t.Guest.DialPort(dialing, port)
	if err != nil {
		answer(tunnel.DialFailed)
		return
	}
	// The end of a session reads as the end of a stream, which a server need not
	// answer. What the client sent before it still has time to arrive.
	defer context.AfterFunc(r.Context(), func() { time.AfterFunc(s.waits.grace, func() { _ = server.Close() }) })()
	answer(tunnel.Connected)
	relay.Join(stream, server)
}
