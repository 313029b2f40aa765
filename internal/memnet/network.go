// Package memnet is a TCP-like network in memory, with latency and partitions, for tests.
// All its waits are ones that let the clock of package synctest advance.
package memnet

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"
)

const (
	latency = time.Millisecond
	// keepAlive is how long a connection survives a partition.
	keepAlive = 15 * time.Second
	// retryEvery is how often a dial tries to get across a partition.
	retryEvery = time.Second
	backlog    = 1024
)

// Network joins hosts, which are known by their IP addresses. The zero value is not usable.
type Network struct {
	mu        sync.Mutex
	listeners map[netip.AddrPort]*listener
	// conns has the process of each open end of a connection.
	conns map[*conn]*Process
	// cuts has, for each pair of hosts that are apart, the timer that ends their connections.
	cuts map[link]*time.Timer
}

// link is a pair of hosts, in order.
type link [2]netip.Addr

func between(a, b netip.Addr) link {
	if b.Less(a) {
		return link{b, a}
	}
	return link{a, b}
}

func (c *conn) link() link { return between(addrPort(c.local).Addr(), addrPort(c.remote).Addr()) }

func addrPort(a net.Addr) netip.AddrPort { return a.(*net.TCPAddr).AddrPort() }

// New returns a network with no partitions.
func New() *Network {
	return &Network{listeners: map[netip.AddrPort]*listener{}, conns: map[*conn]*Process{}, cuts: map[link]*time.Timer{}}
}

// Cut keeps two hosts apart until [Network.Heal]. What they send each other is
// delayed, and if that lasts for long their connections fail.
func (n *Network) Cut(a, b netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	cut := between(a, b)
	if n.cuts[cut] != nil {
		return
	}
	n.cuts[cut] = time.AfterFunc(keepAlive, func() { n.timeOut(cut) })
	for c := range n.conns {
		if c.link() == cut {
			c.in.update(func() { c.in.held = true })
		}
	}
}

func (n *Network) timeOut(cut link) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.conns {
		if c.link() == cut {
			c.in.fail(syscall.ETIMEDOUT)
			c.out.end()
		}
	}
}

// Heal ends every partition.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, timer := range n.cuts {
		timer.Stop()
	}
	clear(n.cuts)
	for c := range n.conns {
		c.in.update(func() { c.in.held = false })
	}
}

// Process owns listeners and connections on one host.
type Process struct {
	network *Network
	host    netip.Addr
	// killed is guarded by the network's lock.
	killed bool
}

// NewProcess returns a process on a host.
func (n *Network) NewProcess(host netip.Addr) *Process { return &Process{network: n, host: host} }

// Kill closes all that the process has open, and lets it open nothing more.
func (p *Process) Kill() {
	n := p.network
	var open []interface{ Close() error }
	n.mu.Lock()
	p.killed = true
	for _, l := range n.listeners {
		if l.process == p {
			open = append(open, l)
		}
	}
	for c, owner := range n.conns {
		if owner == p {
			open = append(open, c)
		}
	}
	n.mu.Unlock()
	for _, socket := range open {
		_ = socket.Close()
	}
}

// Listen is as [net.Listen], for an IP address and port.
func (p *Process) Listen(_, address string) (net.Listener, error) {
	at, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if p.killed || at.Addr() != p.host {
		return nil, syscall.EADDRNOTAVAIL
	}
	if n.listeners[at] != nil {
		return nil, syscall.EADDRINUSE
	}
	n.listeners[at] = &listener{process: p, at: at, queue: make(chan *conn, backlog)}
	return n.listeners[at], nil
}

// Dial is as [net.Dialer.DialContext], for an IP address and port.
func (p *Process) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	for wait := latency; ; wait = retryEvery {
		select {
		case <-ctx.Done():
			return nil, &net.OpError{Op: "dial", Net: network, Err: ctx.Err()}
		case <-time.After(wait):
		}
		c, err := p.connect(to)
		if err != nil {
			return nil, &net.OpError{Op: "dial", Net: network, Err: err}
		}
		if c != nil {
			return c, nil
		}
	}
}

// connect returns nil and no error if a partition is in the way.
func (p *Process) connect(to netip.AddrPort) (*conn, error) {
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.listeners[to]
	switch {
	case p.killed:
		return nil, syscall.ENETDOWN
	case n.cuts[between(p.host, to.Addr())] != nil:
		return nil, nil
	case l == nil || len(l.queue) == backlog:
		return nil, syscall.ECONNREFUSED
	}
	dialled, accepted := pipe(latency, net.TCPAddrFromAddrPort(netip.AddrPortFrom(p.host, 0)), l.Addr())
	n.track(dialled, p)
	n.track(accepted, l.process)
	l.queue <- accepted
	return dialled, nil
}

// track needs the lock.
func (n *Network) track(c *conn, owner *Process) {
	n.conns[c] = owner
	c.closed = func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.conns, c)
	}
}

type listener struct {
	process *Process
	at      netip.AddrPort
	queue   chan *conn
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.at) }

func (l *listener) Accept() (net.Conn, error) {
	c, open := <-l.queue
	if !open {
		return nil, net.ErrClosed
	}
	return c, nil
}

func (l *listener) Close() error {
	n := l.process.network
	n.mu.Lock()
	if n.listeners[l.at] == l {
		delete(n.listeners, l.at)
		close(l.queue)
	}
	n.mu.Unlock()
	for c := range l.queue {
		_ = c.Close()
	}
	return nil
}
