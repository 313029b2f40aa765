package egress

import (
	"context"
	"net"

	"github.com/warren-sandbox/warren/internal/relay"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

// pass joins the guest, which has been admitted, to the target, and reads nothing of what they say.
func (c *connection) pass(o opening) error {
	if !c.keepUnread(o) {
		return nil
	}
	server, err := c.upstream(c.ctx, true)
	if err != nil {
		return err
	}
	c.join(c.guest, server, o)
	return nil
}

// join copies both ways until both have ended. o is what the guest has sent so far.
func (c *connection) join(guest, server *stream, o opening) {
	defer server.Close()
	defer guest.Close()
	outward := spliced{Conn: guest, from: guest, to: server}
	if o.protocol != protocolTLS {
		v := &vetted{stream: guest, c: c, sniffed: len(guest.ahead) > 0}
		outward.Conn = v
		outward.unread = func() bool { return v.line.over }
	}
	relay.Join(outward, spliced{Conn: server, from: server, to: guest})
}

// keepUnread cuts the connection as soon as the policy doesn't let such an opening
// pass unread, which may be at once. It reports whether the connection goes on.
func (c *connection) keepUnread(o opening) bool {
	forget := c.track(&flow{cut: c.cut, judge: func(p *Policy) error {
		// The plainer reason comes first.
		if err := c.checkPermission(p, c.grant); err != nil {
			return err
		}
		if err := c.checkServerName(p, o); err != nil {
			return err
		}
		if err := c.checkUncovered(p, o); err != nil {
			return err
		}
		return c.checkUnlisted(p, o)
	}})
	context.AfterFunc(c.ctx, forget)
	return !c.wasCut.Load()
}

// checkUncovered keeps a guest from reaching a covered host's HTTPS unread, and so unmasked.
func (c *connection) checkUncovered(p *Policy, o opening) error {
	web := c.target.Port == portHTTPS && !o.ssh
	if (web || o.protocol == protocolTLS || o.oldHello) && p.Credentials.Covers(c.target) {
		return policy.Refuse("covered_host",
			"a rule or a callback covers %s, so its TLS must be opened and carry HTTP; a rule with a match_port leaves other ports alone",
			c.target)
	}
	return nil
}

// checkUnlisted keeps a guest from reaching a web server unread, where it could name a site that isn't listed.
func (c *connection) checkUnlisted(p *Policy, o opening) error {
	mayBeHTTPS := o.protocol == protocolTLS && o.server != otherServer || o.oldHello
	if mayBeHTTPS && p.checksHosts(c.target) {
		return policy.Refuse("unopened_tls",
			"the node must open TLS to %s to check its requests, and couldn't open this; connect again, or add the host to no_proxy",
			c.target)
	}
	return nil
}

// vetted is a guest that was let out before it had shown a protocol whose names are checked.
type vetted struct {
	*stream
	c       *connection
	sniffed bool
	line    firstLine
}

func (v *vetted) Read(p []byte) (int, error) {
	if !v.sniffed {
		v.sniffed = true
		if err := v.sniffLate(); err != nil {
			return 0, err
		}
	}
	n, err := v.stream.Read(p)
	if v.line.isRequest(p[:n]) {
		refusal := policy.Refuse(mismatchRule, "an HTTP request came too late or too oddly for its Host to be checked")
		v.c.cut(refusal)
		return 0, refusal
	}
	return n, err
}

// sniffLate judges what a guest begins with after the server has spoken.
func (v *vetted) sniffLate() error {
	if err := v.begun(); err != nil {
		return err
	}
	o, err := sniff(v.stream, v.c.target.Port)
	if err != nil {
		v.c.cut(plain(err))
		return err
	}
	if !v.c.keepUnread(o) {
		return net.ErrClosed
	}
	return nil
}
