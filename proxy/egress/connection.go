package egress

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

const (
	// openingWait is how long a guest has to finish a hello, or the head of a request.
	openingWait = 2 * time.Minute
	// silenceWait is how long a guest that can't be let out yet has to speak first, and
	// so to be told why. Otherwise its protocol is taken for one in which the server does.
	silenceWait = time.Second
)

// connection is one TCP connection from a guest.
type connection struct {
	*Session
	guest  *stream
	target policy.Target
	// unknown is set if the guest dialled an address that stands for no name.
	unknown error

	// ctx lasts as long as the connection, and all that it opened closes with it.
	ctx    context.Context
	cancel context.CancelFunc
	wasCut atomic.Bool

	// These are set before any request is served.
	// admitted says that it was let out as a whole, and grant by what approval, if by any.
	admitted bool
	grant    warren.ApprovalScope
	// unverified is why the node doesn't trust the server that it goes to all the same.
	unverified error

	mu sync.Mutex
	// early was opened before the guest had spoken, or failed to be, and is still to be used.
	early    *stream
	earlyErr error
}

func (c *connection) serve() {
	c.ctx, c.cancel = context.WithCancel(c.Session.ctx)
	defer c.cancel()
	context.AfterFunc(c.ctx, func() { _ = c.guest.Reset() })
	if c.target.Port == portDNS {
		c.names.ServeTCP(c.ctx, c.guest)
		_ = c.guest.Close()
		return
	}
	p, err := c.who.Policy(c.ctx)
	if err != nil {
		return
	}
	if position, ok := p.mountPort(c.target); ok {
		c.serveMount(p, position)
		return
	}
	if !c.awaitSpeaker(p) {
		return
	}
	if len(c.guest.ahead) == 0 && c.early == nil && c.earlyErr == nil {
		// The server may be the one to speak first, or the guest may only be slow.
		if err := c.admitWhole(opening{protocol: protocolTCP}); err != nil {
			c.report(err, warren.Event{})
			return
		}
		if !c.awaitSpeaker(p) {
			return
		}
	}
	o, err := sniffInTime(c.guest, c.target.Port)
	if err != nil {
		c.report(plain(err), warren.Event{})
		return
	}
	if err := c.route(o); err != nil {
		c.refuse(o, err)
	}
}

// route serves the connection in the way that its opening and the policy call for.
// It returns an error only if the guest has been sent nothing.
func (c *connection) route(o opening) error {
	p, err := c.who.Policy(c.ctx)
	if err != nil {
		return err
	}
	if err := c.checkServerName(p, o); err != nil {
		return err
	}
	if o.protocol == protocolHTTP {
		c.plainSite().serve(c.guest, nil)
		return nil
	}
	if o.speaksHTTP() && p.Credentials.Covers(c.target) {
		return c.openCovered(p, o)
	}
	if err := c.checkUncovered(p, o); err != nil {
		return err
	}
	if err := c.admitWhole(o); err != nil {
		return err
	}
	// The policy may have changed while a person decided.
	p, err = c.who.Policy(c.ctx)
	if err != nil {
		return err
	}
	if o.protocol != protocolTLS || !p.checksHosts(c.target) {
		return c.pass(o)
	}
	o.server, err = c.serverKind(o)
	if err != nil {
		return err
	}
	if o.server == otherServer {
		return c.pass(o)
	}
	return c.openListed(o)
}

// refuse records why nothing goes out, and tells the guest too if it speaks HTTP.
func (c *connection) refuse(o opening, why error) {
	c.report(why, warren.Event{})
	if !o.speaksHTTP() || c.ctx.Err() != nil {
		return
	}
	if o.protocol == protocolHTTP {
		c.plainSite().serve(c.guest, why)
		return
	}
	guest, err := c.secureGuest(o, httpProtocols)
	if err == nil {
		c.secureSite(o, guest).serve(guest, why)
	}
}

// cut ends the connection because it is no longer allowed.
func (c *connection) cut(why error) {
	alreadyCut := c.wasCut.Swap(true)
	if !alreadyCut && c.ctx.Err() == nil {
		c.report(why, warren.Event{})
	}
	// First, so that the guest never sees a clean end.
	_ = c.guest.Reset()
	c.cancel()
}

// awaitSpeaker returns once the guest has spoken, or it is clear that the server
// will be first. It returns false if the guest has left.
func (c *connection) awaitSpeaker(p *Policy) bool {
	refusal, _ := p.Judge(c.target)
	web := c.target.Port == portHTTP || c.target.Port == portHTTPS
	if c.admitted || !web && refusal == nil && c.unknown == nil {
		c.early, c.earlyErr = c.open(c.ctx, true)
	}
	timeout := silenceWait
	if web {
		timeout = openingWait
	}
	err := awaitEither(c.guest, c.early, timeout)
	// A guest may close its side and still listen, but not on a port of the web.
	return err == nil || errors.Is(err, io.EOF) && c.early != nil
}

// awaitEither returns once one of two has spoken, with the guest's error if that has
// ended. With a nil server it waits for the guest alone, until the timeout.
func awaitEither(guest, server *stream, timeout time.Duration) (err error) {
	spoke, stopGuest := guest.listen(func() { err = guest.begun() })
	var (
		served  <-chan struct{}
		silence <-chan time.Time
	)
	if server == nil {
		silence = time.After(timeout)
	} else {
		var stopServer func()
		// What it finds is found again by the next read.
		served, stopServer = server.listen(func() { _ = server.begun() })
		defer stopServer()
	}
	select {
	case <-spoke:
	case <-served:
		if isSettings(server.ahead) {
			select {
			case <-spoke:
			case <-time.After(openingWait):
			}
		}
	case <-silence:
	}
	stopGuest()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return err
}

// whileWaiting returns a context that ends if the guest leaves. Nothing else may read the guest until stop.
func (c *connection) whileWaiting(o opening) (_ context.Context, stop func()) {
	ctx, leave := context.WithCancel(c.ctx)
	_, stopListening := c.guest.listen(func() {
		var err error
		for err == nil && len(c.guest.ahead) < maxOpening {
			err = c.guest.more()
		}
		halfClosed := errors.Is(err, io.EOF) && o.protocol == protocolTCP && len(c.guest.ahead) > 0
		if err != nil && !halfClosed && !errors.Is(err, os.ErrDeadlineExceeded) {
			leave()
		}
	})
	return ctx, func() {
		stopListening()
		leave()
	}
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
