package client

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
)

// maxPorts bounds the connections to one guest's servers.
const maxPorts = 256

// Port is a connection to a server inside a guest. A read deadline has no effect.
type Port struct {
	net.Conn
	call    *call
	release func()
	write   sync.Mutex

	// These belong to Read.
	opened time.Time
	pings  int64
	inData bool
	// taken is set once the agent has handed its server all that was written.
	taken bool
	err   error
}

// DialPort connects to a TCP port on the guest's loopback. ctx bounds only that.
// If nothing listens there, the error is a [wire.CodeNotFound].
func (c *Client) DialPort(ctx context.Context, port uint16) (*Port, error) {
	ports := c.ports.Add(1)
	if ports > maxPorts {
		c.ports.Add(-1)
		return nil, warren.Errorf(warren.ErrNoCapacity, "the sandbox already has %d connections from outside", maxPorts)
	}
	release := sync.OnceFunc(func() { c.ports.Add(-1) })
	k, err := c.start(ctx, wire.CallDial, wire.CapPorts, wire.Dial{Port: port})
	if err != nil {
		release()
		return nil, err
	}
	p := &Port{Conn: k.conn, call: k, release: release, opened: time.Now()}
	if err = k.reply(nil); err == nil && !k.stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		k.close()
		release()
		return nil, err
	}
	k.ctx = context.Background()
	k.unhurried = true
	err = k.conn.SetDeadline(time.Time{})
	return p, err
}

// Read returns [io.EOF] once the server has closed its side.
func (p *Port) Read(b []byte) (int, error) {
	in := p.call.in
	for p.err == nil && (in.Len() == 0 || !p.inData) {
		p.err = p.advance()
	}
	if p.err != nil {
		return 0, p.err
	}
	n, err := in.Read(b)
	if err != nil {
		p.err = p.call.fault(err)
	}
	return n, p.err
}

func (p *Port) advance() error {
	t, err := p.call.next()
	p.inData = t == wire.TypeData
	switch {
	case err != nil:
		return err
	case t == wire.TypeEnd:
		return io.EOF
	case t == wire.TypeReply && !p.taken:
		p.taken = true
	case t == wire.TypePing:
		p.pings++
		if p.pings > 10+int64(time.Since(p.opened)/pingSpacing) {
			return p.call.faultf("it sent a flood of pings")
		}
	case !p.inData || p.call.in.Len() == 0:
		return p.call.outOfTurn(t)
	}
	return nil
}

func (p *Port) Write(b []byte) (n int, err error) {
	p.write.Lock()
	defer p.write.Unlock()
	for chunk := range slices.Chunk(b, wire.MaxData) {
		if _, err := p.Conn.Write(wire.Append(nil, wire.TypeData, chunk)); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

// CloseWrite makes the server read EOF.
func (p *Port) CloseWrite() error {
	p.write.Lock()
	defer p.write.Unlock()
	_, err := p.Conn.Write(wire.Append(nil, wire.TypeEnd, nil))
	return err
}

// Linger waits, after CloseWrite and the end of reading, until a slow server has
// been handed the rest. Closing sooner would lose that.
func (p *Port) Linger() {
	p.call.unhurried = false
	for !p.taken {
		if err := p.advance(); err != nil || p.inData {
			return
		}
	}
}

// Reset is Close, which the server sees as a failure unless it has read EOF.
func (p *Port) Reset() error { return p.Close() }

// Close ends the connection. It is safe to repeat.
func (p *Port) Close() error {
	p.release()
	return p.Conn.Close()
}
