package agent

import (
	"os"

	"github.com/warren-sandbox/warren/guest/wire"
)

// awaitMountRoot serves the host while the guest is blank. It returns the call that ends that, which has yet to be answered.
func awaitMountRoot(accept func() *os.File) *call {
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
		default:
			_ = c.send(wire.TypeError, refusal(wire.Errorf(wire.CodeFailed, "the guest has no root yet")))
			c.hangUpLast()
		}
	}
}

// finish gives a call an empty reply, and ends it.
func (c *call) finish() {
	_ = c.reply(nil, nil)
	c.hangUpLast()
}
