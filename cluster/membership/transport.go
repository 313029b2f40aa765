package membership

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/warren-sandbox/warren/cluster/peer"
)

// anyAddress is every node's as far as Serf knows. The transport goes by names, so a real address can change.
var anyAddress = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}

// transport carries gossip under the nodes' mutual TLS. So it needs no port or key
// of its own, and a removed node is locked out of it too.
type transport struct {
	network *peer.Network
	packets chan *memberlist.Packet
	streams chan net.Conn
	ctx     context.Context
	cancel  context.CancelFunc

	mu sync.Mutex
	// outboxes has the packets that wait for each node.
	outboxes map[string]chan []byte
}

func newTransport(network *peer.Network) *transport {
	t := &transport{
		network:  network,
		packets:  make(chan *memberlist.Packet),
		streams:  make(chan net.Conn),
		outboxes: map[string]chan []byte{},
	}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	go t.accept(peer.Packets, t.receive)
	go t.accept(peer.Gossip, func(conn net.Conn) {
		select {
		case t.streams <- conn:
		case <-t.ctx.Done():
			_ = conn.Close()
		}
	})
	return t
}

func (t *transport) accept(p peer.Protocol, serve func(net.Conn)) {
	l := t.network.Listener(p)
	context.AfterFunc(t.ctx, func() { _ = l.Close() })
	for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
		go serve(conn)
	}
}

// receive reads packets, each after its length in two bytes.
func (t *transport) receive(conn net.Conn) {
	defer conn.Close()
	for length := make([]byte, 2); ; {
		if _, err := io.ReadFull(conn, length); err != nil {
			return
		}
		packet := make([]byte, binary.BigEndian.Uint16(length))
		if _, err := io.ReadFull(conn, packet); err != nil {
			return
		}
		select {
		case t.packets <- &memberlist.Packet{Buf: packet, From: anyAddress, Timestamp: time.Now()}:
		case <-t.ctx.Done():
			return
		}
	}
}

// WriteToAddress never waits. A packet that can't be sent is lost, as one over UDP would be.
func (t *transport) WriteToAddress(packet []byte, to memberlist.Address) (time.Time, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.outboxes[to.Name] == nil {
		t.outboxes[to.Name] = make(chan []byte, 32)
		go t.send(to.Name, t.outboxes[to.Name])
	}
	select {
	case t.outboxes[to.Name] <- append(binary.BigEndian.AppendUint16(nil, uint16(len(packet))), packet...):
	default:
	}
	return time.Now(), nil
}

// send ends at the first failure, and the next packet starts another.
func (t *transport) send(node string, outbox <-chan []byte) {
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.outboxes, node)
	}()
	conn, err := t.network.Dial(t.ctx, node, peer.Packets)
	if err != nil {
		return
	}
	defer conn.Close()
	ctx, cancel := context.WithCancel(t.ctx)
	go func() {
		// Nothing comes back, so this only notices the end.
		_, _ = conn.Read(make([]byte, 1))
		cancel()
	}()
	for err == nil {
		select {
		case packet := <-outbox:
			_, err = conn.Write(packet)
		case <-ctx.Done():
			return
		}
	}
}

func (t *transport) DialAddressTimeout(to memberlist.Address, _ time.Duration) (net.Conn, error) {
	return t.network.Dial(t.ctx, to.Name, peer.Gossip)
}

var errNoName = errors.New("gossip goes to nodes by name")

func (*transport) WriteTo([]byte, string) (time.Time, error)           { return time.Time{}, errNoName }
func (*transport) DialTimeout(string, time.Duration) (net.Conn, error) { return nil, errNoName }
func (t *transport) PacketCh() <-chan *memberlist.Packet               { return t.packets }
func (t *transport) StreamCh() <-chan net.Conn                         { return t.streams }
func (t *transport) Shutdown() error                                   { t.cancel(); return nil }

func (*transport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return anyAddress.IP, anyAddress.Port, nil
}
