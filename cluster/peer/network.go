package peer

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Protocol is what a connection carries. Its version is in its name.
type Protocol string

// The protocols.
const (
	Raft Protocol = "warren-raft/1"
	// Packets and Gossip are the two ways in which Serf talks.
	Packets Protocol = "warren-packets/1"
	Gossip  Protocol = "warren-gossip/1"
	// Calls is HTTP for nodes' own requests, and Relay for those of clients.
	Calls Protocol = "warren-calls/1"
	Relay Protocol = "warren-relay/1"
	// Joining is HTTP for a node that has no certificate yet.
	Joining Protocol = "warren-join/1"
)

const (
	connectWait = 3 * time.Second
	// stallWait ends a connection whose bytes go unacknowledged, so that a new one is tried
	// soon after a partition heals. HTTP goes without, since a slow reader looks the same.
	stallWait = 10 * time.Second
)

var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 5}

// Network is one node's end of the cluster's connections. It reaches nobody until [Network.Start].
type Network struct {
	// Locate, if it is set before Start, may know a newer address for a node than the roster does.
	Locate func(name string) string

	dial     DialFunc
	ctx      context.Context
	cancel   context.CancelFunc
	workers  sync.WaitGroup
	arrivals map[Protocol]chan net.Conn

	mu          sync.Mutex
	id          Identity
	certificate *tls.Certificate
	renewAt     time.Time
	roster      Roster
	conns       map[*Conn]bool
	// mismatches has, by node, the last protocol that it turned down.
	mismatches map[string]Mismatch
	// shut has the protocols whose listeners have closed.
	shut sync.Map
}

// NewNetwork returns one that knows a roster.
func NewNetwork(roster Roster, dial DialFunc) *Network {
	n := &Network{
		dial:       dial,
		roster:     roster,
		arrivals:   map[Protocol]chan net.Conn{},
		conns:      map[*Conn]bool{},
		mismatches: map[string]Mismatch{},
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	for _, p := range []Protocol{Raft, Packets, Gossip, Calls, Relay, Joining} {
		n.arrivals[p] = make(chan net.Conn)
	}
	return n
}

// Start serves a listener, which it then owns.
func (n *Network) Start(id Identity, l net.Listener) {
	n.mu.Lock()
	n.id = id
	n.mu.Unlock()
	context.AfterFunc(n.ctx, func() { _ = l.Close() })
	n.workers.Go(func() {
		for n.ctx.Err() == nil {
			conn, err := l.Accept()
			if err != nil {
				time.Sleep(10 * time.Millisecond)
				continue
			}
			n.workers.Go(func() { n.handshake(conn) })
		}
	})
}

// Close ends every connection.
func (n *Network) Close() {
	n.cancel()
	n.workers.Wait()
	n.drop(func(*Conn) bool { return true })
}

// Identity is zero before [Network.Start].
func (n *Network) Identity() Identity {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.id
}

func (n *Network) ownCertificate() (_ *tls.Certificate, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	// The wall clock decides, since that is what peers check by, and it can be set back.
	if now := time.Now().Round(0); now.After(n.renewAt) || n.renewAt.Sub(now) > certificateLife/3 {
		n.certificate, err = n.id.certify(now)
		if err == nil {
			n.renewAt = now.Add(certificateLife / 3)
		}
	}
	return n.certificate, err
}

// handshake checks who has connected, and hands the connection to the listener of its protocol.
func (n *Network) handshake(raw net.Conn) {
	config := &tls.Config{
		MinVersion: tls.VersionTLS13, ClientAuth: tls.RequestClientCert, SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return n.ownCertificate() },
	}
	for p := range n.arrivals {
		config.NextProtos = append(config.NextProtos, string(p))
	}
	ctx, cancel := context.WithTimeout(n.ctx, stallWait)
	defer cancel()
	conn := &Conn{tls: tls.Server(raw, config), network: n}
	conn.Conn = conn.tls
	err := conn.tls.HandshakeContext(ctx)
	state := conn.tls.ConnectionState()
	p := Protocol(state.NegotiatedProtocol)
	if err == nil && p != Joining {
		var key string
		conn.Node, key, err = verify(state.PeerCertificates, n.Identity().Authority.Pin())
		if err == nil {
			err = n.track(conn, key)
		}
		if _, shut := n.shut.Load(p); shut && err == nil {
			err = errShut
		}
		err = conn.answer(err)
	}
	if err == nil && n.arrivals[p] != nil {
		tune(raw, p)
		select {
		case n.arrivals[p] <- conn:
			return
		case <-ctx.Done():
		}
	}
	_ = conn.Close()
}

func tune(raw net.Conn, p Protocol) {
	tcp, ok := raw.(*net.TCPConn)
	if !ok {
		return
	}
	_ = tcp.SetKeepAliveConfig(keepAlive)
	if fd, err := tcp.SyscallConn(); err == nil && p != Calls && p != Relay {
		_ = fd.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(stallWait.Milliseconds()))
		})
	}
}

// track admits a connection under the same lock that a new roster takes, so none slips past a removal.
func (n *Network) track(conn *Conn, key string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.ctx.Err(); err != nil {
		return err
	}
	if err := n.roster.admit(conn.Node, key); err != nil {
		return err
	}
	n.conns[conn] = true
	return nil
}

// Drop ends the connections to and from a node.
func (n *Network) Drop(node string) {
	n.drop(func(c *Conn) bool { return c.Node == node })
	n.mu.Lock()
	defer n.mu.Unlock()
	// It may come back as another release.
	delete(n.mismatches, node)
}

func (n *Network) drop(pick func(*Conn) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for conn := range n.conns {
		if pick(conn) {
			delete(n.conns, conn)
			// A TLS goodbye could wait on a peer that is gone.
			_ = conn.tls.NetConn().Close()
		}
	}
}

// Listener yields the connections of one protocol, each a [*Conn].
func (n *Network) Listener(p Protocol) net.Listener {
	l := &listener{arrivals: n.arrivals[p]}
	ctx, cancel := context.WithCancel(n.ctx)
	l.ctx = ctx
	l.cancel = func() {
		n.shut.Store(p, true)
		cancel()
	}
	return l
}

type listener struct {
	arrivals <-chan net.Conn
	ctx      context.Context
	cancel   context.CancelFunc
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.arrivals:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.cancel()
	return nil
}

func (l *listener) Addr() net.Addr { return &net.TCPAddr{} }
