package peer

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/hashicorp/raft"

	"github.com/warren-sandbox/warren"
)

// After the handshake, a node answers with one of these bytes. TLS would tell
// the caller of a refusal only once it had sent its request.
const (
	welcome = iota
	unknown
	removed
	stopping
)

// DialFunc makes a plain connection, as [net.Dialer.DialContext] does.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

var errShut = errors.New("it is shutting down")

// Conn is a connection to a node on the roster, or from one that asks to join.
type Conn struct {
	net.Conn
	// Node is empty for one that asks to join.
	Node    string
	tls     *tls.Conn
	network *Network
}

// Close is [net.Conn]'s.
func (c *Conn) Close() error {
	c.network.mu.Lock()
	delete(c.network.conns, c)
	c.network.mu.Unlock()
	return c.tls.Close()
}

// CloseWrite ends one direction.
func (c *Conn) CloseWrite() error { return c.tls.CloseWrite() }

func (c *Conn) answer(refusal error) error {
	verdict := byte(welcome)
	if errors.Is(refusal, ErrRemoved) {
		verdict = removed
	} else if errors.Is(refusal, errShut) {
		verdict = stopping
	} else if refusal != nil {
		verdict = unknown
	}
	_, err := c.Write([]byte{verdict})
	return cmp.Or(refusal, err)
}

// Unreached is a failure to connect, so nothing was sent. It is a [warren.ErrUnavailable].
type Unreached struct {
	Node string
	Err  error
}

func (e Unreached) Error() string { return fmt.Sprintf("node %s can't be reached: %v", e.Node, e.Err) }

// Unwrap returns the class and the cause.
func (e Unreached) Unwrap() []error { return []error{warren.ErrUnavailable, e.Err} }

// Dial connects to a node by its name. Its error is an [Unreached].
func (n *Network) Dial(ctx context.Context, node string, p Protocol) (net.Conn, error) {
	address := n.Roster().Members[node].Address
	if !n.Identity().Joined() || address == "" {
		return nil, Unreached{node, errors.New("it has no address")}
	}
	if n.Locate != nil {
		address = cmp.Or(n.Locate(node), address)
	}
	conn, err := n.connect(ctx, node, address, p)
	n.noteMismatch(node, p, err)
	if err != nil {
		return nil, Unreached{node, err}
	}
	return conn, nil
}

func (n *Network) connect(ctx context.Context, node, address string, p Protocol) (_ *Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	conn := &Conn{network: n}
	var key string
	conn.tls, err = dialTLS(ctx, n.dial, address, p, n.Identity().Authority.Pin(), n.ownCertificate)
	if err != nil {
		return nil, err
	}
	conn.Conn = conn.tls
	defer func() {
		if err != nil {
			_ = conn.Close()
		}
	}()
	if conn.Node, key, err = verify(conn.tls.ConnectionState().PeerCertificates, n.Identity().Authority.Pin()); err != nil {
		return nil, err
	}
	if conn.Node != node {
		return nil, fmt.Errorf("node %s answers at its address", conn.Node)
	}
	if err := n.track(conn, key); err != nil {
		return nil, errors.New("it is not on the roster")
	}
	deadline, _ := ctx.Deadline()
	verdict := []byte{unknown}
	_ = conn.SetReadDeadline(deadline)
	_, err = io.ReadFull(conn, verdict)
	switch {
	case err != nil:
		return nil, err
	case verdict[0] == removed:
		return nil, ErrRemoved
	case verdict[0] == stopping:
		return nil, errShut
	case verdict[0] != welcome:
		return nil, errors.New("it doesn't know this node")
	}
	return conn, conn.SetReadDeadline(time.Time{})
}

// dialTLS trusts only the pinned CA. certificate is nil for a node that has none.
func dialTLS(
	ctx context.Context, dial DialFunc, address string, p Protocol, pin string, certificate func() (*tls.Certificate, error),
) (*tls.Conn, error) {
	config := &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{string(p)},
		// A node is known by its name and key, and not by a host name, so the usual check gives way to this one.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			_, _, err := verify(state.PeerCertificates, pin)
			return err
		},
	}
	if certificate != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate() }
	}
	raw, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	config.ServerName, _, _ = net.SplitHostPort(address)
	conn := tls.Client(raw, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, explainMismatch(err, p)
	}
	tune(raw, p)
	return conn, nil
}

// RaftLayer returns the network as Raft takes it, where a node's address is its name.
func (n *Network) RaftLayer(self string) raft.StreamLayer {
	return raftLayer{n.Listener(Raft), n, self}
}

type raftLayer struct {
	net.Listener
	network *Network
	self    string
}

func (l raftLayer) Addr() net.Addr { return &net.UnixAddr{Name: l.self} }

func (l raftLayer) Dial(node raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	return l.network.Dial(l.network.ctx, string(node), Raft)
}
