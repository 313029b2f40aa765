package dataplane

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/libp2p/go-yamux/v5"

	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/relay"
	"github.com/warren-sandbox/warren/internal/tunnel"
)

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
	for {
		stream, err := session.AcceptStream()
		if err != nil {
			break
		}
		streams.Go(func() { s.forward(r.WithContext(ctx), tunnel.Stream{Stream: stream}) })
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
	fail := func(err error) {
		// The status has no room for a cause.
		if refusal, ok := errors.AsType[*wire.Error](err); !ok || refusal.Code != wire.CodeNotFound {
			s.log.WarnContext(r.Context(), "a tunnel couldn't connect", "sandbox", r.PathValue("id"), "port", port, "error", err)
		}
		answer(tunnel.DialFailed)
	}
	t, err := s.open(r)
	if err != nil {
		fail(err)
		return
	}
	defer t.Release()
	dialing, cancel := context.WithTimeout(r.Context(), s.waits.answer)
	defer cancel()
	server, err := t.Guest.DialPort(dialing, port)
	if err != nil {
		fail(err)
		return
	}
	defer server.Close()
	// A client that has left gives its server time to take what it sent, and no more.
	defer context.AfterFunc(r.Context(), func() {
		grace := s.waits.answer
		if t.shut() {
			grace = 0
		}
		time.AfterFunc(grace, func() { _ = server.Reset() })
	})()
	defer context.AfterFunc(s.closing, func() { _ = server.Reset() })()
	answer(tunnel.Connected)
	if relay.Join(stream, server) {
		server.Linger()
	}
}
