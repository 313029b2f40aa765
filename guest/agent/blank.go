package agent

import (
	"io"

	"github.com/warren-sandbox/warren/guest/wire"
)

// awaitMountRoot serves the host while the guest is blank. It returns the call that ends that, which has yet to be answered.
// A guest that becomes a [helper] never gets there.
func awaitMountRoot(accept func() io.ReadWriteCloser) *call {
	for {
		c := newCall(0, accept())
		t, err := c.open()
		switch {
		case err != nil:
			_ = c.conn.Close()
		case t == wire.CallMountRoot:
			return c
		case t == wire.CallHello:
			c.finish()
		case t == wire.CallAfterRestore:
			runHelper(c, accept)
		default:
			c.end(wire.Errorf(wire.CodeFailed, "the guest has no root yet"))
		}
	}
}

// finish gives a call an empty reply, and ends it.
func (c *call) finish() {
	_ = c.reply(nil, nil)
	c.hangUpLast()
}
