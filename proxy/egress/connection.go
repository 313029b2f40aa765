package egress

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/relay"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

const (
	// openingWait is how long a guest has to finish a hello, or the head of a request.
	openingWait = 2 * time.Minute
	// silenceWait is how long a guest that can't be let out yet has to speak first, and
	// so to be told why. Otherwise its protocol is taken for one in which the server does.
	silenceWait = time.Second
)

// connection is one of a guest's.
type connection struct {
	*Link
	guest  *stream
	target policy.Target
	// unknown is set if the guest dialled an address that stands for no name.
	unknown error

	// ctx lasts as long as the connection, and all that it opened closes with it.
	ctx    context.Context
	cancel context.CancelFunc
	wasCut atomic.Bool

	mu sync.Mutex
	// early was opened before the guest had spoken, or failed to be, and is still to be used.
	early    *stream
	earlyErr error
}

func (c *connection) serve() {
	c.ctx, c.cancel = context.WithCancel(c.Link.ctx)
	defer c.cancel()
	context.AfterFunc(c.ctx, func() { _ = c.guest.Reset() })
	if c.target.Port == portDNS {
		c.names.ServeTCP(c.ctx, c.guest)
		_ = c.guest.Close()
		return
	}
	p, err := c.who.Policy(c.ctx)
	if err != nil || !c.awaitSpeaker(p) {
		return
	}
	_ = c.guest.SetReadDeadline(time.Now().Add(openingWait))
	o, err := sniff(c.guest, c.target.Port)
	if _ = c.guest.SetReadDeadline(time.Time{}); err != nil {
		c.report(plain(err), warren.Event{})
		return
	}
	if err = c.checkServerName(o); err == nil {
		if p, err = c.who.Policy(c.ctx); err != nil {
			return
		}
		if o.protocol == protocolHTTP || o.speaksHTTP() && p.Credentials.Covers(c.target) {
			c.serveHTTP(o, nil)
			return
		}
		if err = c.checkUnopened(p, o); err == nil {
			err = c.pass(o)
		}
	}
	if err == nil {
		return
	}
	if c.report(err, warren.Event{}); o.speaksHTTP() && c.ctx.Err() == nil {
		// Nothing goes out. TLS is opened only so that the guest can be told why.
		c.serveHTTP(o, err)
	}
}

// cut ends the connection because it is no longer allowed.
func (c *connection) cut(why error) {
	if !c.wasCut.Swap(true) && c.ctx.Err() == nil {
		c.report(why, warren.Event{})
	}
	// First, so that the guest never sees a clean end.
	_ = c.guest.Reset()
	c.cancel()
}

// awaitSpeaker returns once the guest has spoken, or it is clear that the server
// will be first. It returns false if the guest has left.
func (c *connection) awaitSpeaker(p *Policy) bool {
	var err error
	spoke, stop := c.guest.listen(func() { err = c.guest.more() })
	var served <-chan struct{}
	silence := time.After(silenceWait)
	if c.target.Port == portHTTP || c.target.Port == portHTTPS {
		silence = time.After(openingWait)
	} else if refusal, _ := p.Judge(c.target); refusal == nil && c.unknown == nil {
		if c.early, c.earlyErr = c.open(c.ctx, true); c.earlyErr == nil {
			var stop func()
			// What it finds is found again by the next read.
			served, stop = c.early.listen(func() { _ = c.early.begun() })
			defer stop()
			silence = nil
		}
	}
	select {
	case <-spoke:
	case <-served:
		if isSettings(c.early.ahead) {
			select {
			case <-spoke:
			case <-time.After(openingWait):
			}
		}
	case <-silence:
	}
	stop()
	// A guest may close its side and still listen, but not on a port of the web.
	return err == nil || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, io.EOF) && c.early != nil
}

// upstream returns a connection to the target.
func (c *connection) upstream(ctx context.Context, tunnel bool) (*stream, error) {
	c.mu.Lock()
	s, err := c.early, c.earlyErr
	c.early, c.earlyErr = nil, nil
	c.mu.Unlock()
	if s != nil || err != nil {
		return s, err
	}
	return c.open(ctx, tunnel)
}

// agrees reports whether a name in what the guest sends is that of the target. At an
// address that is allowed as such, any name is.
func (c *connection) agrees(host string) bool {
	name, _ := policy.Name(host)
	_, err := netip.ParseAddr(c.target.Host)
	return name == c.target.Host || err == nil
}

const mismatchRule = "name_mismatch"

func (c *connection) checkServerName(o opening) error {
	if o.serverName != "" && !c.agrees(o.serverName) {
		return policy.Refuse(mismatchRule, "the connection is to %s, and its TLS hello names %.100q", c.target.Host, o.serverName)
	}
	return nil
}

// checkUnopened keeps a guest from reaching a covered host's HTTPS unread, and so unmasked.
func (c *connection) checkUnopened(p *Policy, o opening) error {
	web := c.target.Port == portHTTPS && !bytes.HasPrefix(c.guest.ahead, []byte("SSH-"))
	if (web || o.protocol == protocolTLS || isOldHello(c.guest.ahead)) && p.Credentials.Covers(c.target) {
		return policy.Refuse("covered_host", "a rule or a callback covers %s, so its TLS can carry only HTTP; a rule with a match_port leaves other ports alone", c.target)
	}
	return nil
}

// pass joins the guest to the target, and reads nothing of what they say.
func (c *connection) pass(o opening) error {
	waiting, leave := context.WithCancel(c.ctx)
	defer leave()
	stop := func() {}
	_, release, err := c.admit(waiting, func() (warren.Approval, string, error) {
		// A client that has given up must not use up its approval.
		_, stop = c.guest.listen(func() {
			var err error
			for err == nil && len(c.guest.ahead) < maxOpening {
				err = c.guest.more()
			}
			halfClosed := errors.Is(err, io.EOF) && o.protocol == protocolTCP && len(c.guest.ahead) > 0
			if err != nil && !halfClosed && !errors.Is(err, os.ErrDeadlineExceeded) {
				leave()
			}
		})
		return warren.Approval{Protocol: o.protocol}, o.protocol + " " + c.target.String(), nil
	}, c.cut)
	if stop(); err != nil {
		return err
	}
	defer release()
	server, err := c.upstream(c.ctx, true)
	if err != nil {
		return err
	}
	defer server.Close()
	defer c.guest.Close()
	guest := spliced{Conn: c.guest, from: c.guest, to: server}
	if o.protocol != protocolTLS {
		v := &vetted{stream: c.guest, c: c, sniffed: len(c.guest.ahead) > 0}
		guest.Conn, guest.unread = v, func() bool { return v.line.over }
	}
	relay.Join(guest, spliced{Conn: server, from: server, to: c.guest})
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
		if err := v.begun(); err != nil {
			return 0, err
		}
		o, err := sniff(v.stream, v.c.target.Port)
		p, gone := v.c.who.Policy(v.c.ctx)
		if err = cmp.Or(err, gone); err == nil {
			err = cmp.Or(v.c.checkServerName(o), v.c.checkUnopened(p, o))
		}
		if err != nil {
			v.c.cut(plain(err))
			return 0, err
		}
	}
	n, err := v.stream.Read(p)
	if v.line.isRequest(p[:n]) {
		n, err = 0, policy.Refuse(mismatchRule, "an HTTP request came too late or too oddly for its Host to be checked")
		v.c.cut(err)
	}
	return n, err
}
