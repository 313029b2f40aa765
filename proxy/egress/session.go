package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/proxy/egress/names"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

const (
	// acceptRate bounds the handshakes and events that one guest can cause in a second.
	acceptRate = 1000
	// maxHeldBytes bounds the request bodies that are in memory for one guest, and
	// maxDecodingBytes what it takes to decode its answers.
	maxHeldBytes     = 48 << 20
	maxDecodingBytes = 128 << 20
	// HTTP/2 connections get manyStreams each out of maxStreams, and then fewStreams. A
	// stream holds its head in memory until the guest reads its answer, even a refusal.
	maxStreams  = 2000
	manyStreams = 100
	fewStreams  = 4
)

// Session is one guest's use of the proxy: its connections, its names and its limits.
type Session struct {
	*Proxy
	who   Principal
	names names.Server

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	// dials counts the node's own connections, which can outlast the requests that they were for.
	connections, requests, dials, streams, bodies, answers *semaphore.Weighted
	dialPace                                               *rate.Limiter

	kinds knownKinds

	mu    sync.Mutex
	flows map[*flow]bool

	masking masking
}

// Serve answers a guest's sockets, until the session is closed. Each connection that tcp
// accepts has, as its local address, the one that the guest dialled. The guest's
// names are kept in a file.
func (p *Proxy) Serve(who Principal, tcp net.Listener, dns *net.UDPConn, namesFile string) *Session {
	l := p.NewSession(who)
	l.names = names.NewServer(namesFile)
	context.AfterFunc(l.ctx, func() {
		_ = tcp.Close()
		_ = dns.Close()
	})
	l.workers.Go(func() { l.accept(tcp) })
	l.workers.Go(func() { l.names.ServeUDP(l.ctx, dns) })
	return l
}

// NewSession returns one with no sockets, for [Session.Fetch].
func (p *Proxy) NewSession(who Principal) *Session {
	most := int64(p.cfg.MaxConnections)
	l := &Session{
		Proxy: p, who: who, flows: map[*flow]bool{},
		connections: semaphore.NewWeighted(most),
		requests:    semaphore.NewWeighted(most),
		bodies:      semaphore.NewWeighted(maxHeldBytes),
		answers:     semaphore.NewWeighted(maxDecodingBytes),
		dials:       semaphore.NewWeighted(2 * most),
		streams:     semaphore.NewWeighted(maxStreams),
		dialPace:    rate.NewLimiter(acceptRate, acceptRate),
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

// Close resets the guest's connections, and closes its sockets.
func (l *Session) Close() {
	l.cancel()
	l.workers.Wait()
}

func (l *Session) accept(tcp net.Listener) {
	pace := rate.NewLimiter(acceptRate, acceptRate)
	up, down := newPace(l.ctx, l.cfg.Rate), newPace(l.ctx, l.cfg.Rate)
	for pace.Wait(l.ctx) == nil {
		conn, err := tcp.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// The node is out of descriptors, which can pass.
			time.Sleep(100 * time.Millisecond)
			continue
		}
		if tcp, ok := conn.(*net.TCPConn); ok {
			// If the node is killed, the guest must not take what it got for the whole.
			_ = tcp.SetLinger(0)
		}
		c := &connection{Session: l, guest: &stream{Conn: conn, reads: up, writes: down}}
		to, _ := netip.ParseAddrPort(conn.LocalAddr().String())
		c.target, c.unknown = l.target(to)
		if !l.connections.TryAcquire(1) {
			c.report(l.tooMany("connections"), warren.Event{})
			_ = c.guest.Reset()
			continue
		}
		l.workers.Go(func() {
			defer l.connections.Release(1)
			c.serve()
		})
	}
}

const limitRule = "connection_limit"

func (l *Session) tooMany(what string) error {
	return policy.Refuse(limitRule, "the sandbox has as many %s open as --egress-max-connections allows, %d", what, l.cfg.MaxConnections)
}

// target gives an address the name that it stands for.
func (l *Session) target(to netip.AddrPort) (t policy.Target, unknown error) {
	t = policy.Target{Host: to.Addr().String(), Port: to.Port()}
	if !names.Range.Contains(to.Addr()) {
		return t, nil
	}
	if name, ok := l.names.Name(to.Addr()); ok {
		return policy.Target{Host: name, Port: t.Port}, nil
	}
	return t, policy.Refuse("unknown_address",
		"%s stands for no name that the sandbox has lately looked up; look the name up again", t.Host)
}
