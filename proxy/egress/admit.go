package egress

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

// Hold is how long something waits for a person before it is refused.
const Hold = 30 * time.Second

// flow is a connection, a request or a wait for approval that a change of policy can end.
type flow struct {
	// judge returns why it may not go on, or nil.
	judge func(*Policy) error
	cut   func(why error)
}

// track has a flow judged now, in case the policy has just changed, and at each review until forget.
func (l *Session) track(f *flow) (forget func()) {
	l.mu.Lock()
	l.flows[f] = true
	l.mu.Unlock()
	l.review(f)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.flows, f)
	}
}

// Review ends whatever the policy and the approvals, as they are now, don't allow.
func (l *Session) Review() {
	l.mu.Lock()
	flows := slices.Collect(maps.Keys(l.flows))
	l.mu.Unlock()
	l.review(flows...)
}

func (l *Session) review(flows ...*flow) {
	for _, f := range flows {
		p, err := l.who.Policy(l.ctx)
		if err == nil {
			err = f.judge(p)
		}
		if err != nil {
			f.cut(err)
		}
	}
}

var errChanged = errors.New("the policy changed")

// question describes a request for a person to approve. A retry of the request has the same digest.
type question func() (_ warren.Approval, digest string, _ error)

// admit returns once a request may go out. cut is called if it later may not, unless release has been.
func (c *connection) admit(ctx context.Context, describe question, cut func(error)) (_ *Policy, release func(), _ error) {
	p, grant, err := c.awaitPermission(ctx, describe)
	if err != nil {
		return nil, nil, err
	}
	// The rule came after the connection was opened, and its secrets go only to a server that was verified.
	if c.unverified != nil && p.Credentials.Covers(c.target) {
		return nil, nil, c.unverified
	}
	release = c.trackPermission(grant, cut)
	return p, release, nil
}

// admitWhole returns once the connection may go out, and cuts it if it later may not.
func (c *connection) admitWhole(o opening) error {
	if c.admitted {
		return nil
	}
	// A client that has given up must not use up its approval.
	waiting, stop := c.whileWaiting(o)
	_, grant, err := c.awaitPermission(waiting, func() (warren.Approval, string, error) {
		return warren.Approval{Protocol: o.protocol}, o.protocol + " " + c.target.String(), nil
	})
	stop()
	if err != nil {
		return err
	}
	c.admitted, c.grant = true, grant
	forget := c.trackPermission(grant, c.cut)
	context.AfterFunc(c.ctx, forget)
	return nil
}

// needsNobody reports whether a target is allowed with no question to a person.
func (c *connection) needsNobody(p *Policy, t policy.Target) bool {
	refusal, ask := p.Judge(t)
	return refusal == nil || ask && c.who.Stands("", t)
}

// awaitPermission returns the policy under which something may go out, and the approval if it needed one.
func (c *connection) awaitPermission(ctx context.Context, describe question) (*Policy, warren.ApprovalScope, error) {
	if c.unknown != nil {
		return nil, "", c.unknown
	}
	var (
		request  warren.Approval
		digest   string
		deadline time.Time
	)
	for {
		p, err := c.who.Policy(ctx)
		if err != nil {
			return nil, "", err
		}
		refusal, ask := p.Judge(c.target)
		switch {
		case refusal == nil:
			return p, "", nil
		case !ask:
			return nil, "", refusal
		case c.grant != "" && !p.Credentials.Covers(c.target) && c.who.Stands(c.grant, c.target):
			// A person approved the connection, and so its requests.
			return p, c.grant, nil
		}
		if digest == "" {
			request, digest, err = describe()
			if err != nil {
				return nil, "", err
			}
			request.Host, request.Port = c.target.Host, int(c.target.Port)
			deadline = time.Now().Add(Hold)
		}
		grant, err := c.awaitApproval(ctx, p, request, digest, deadline)
		if !errors.Is(err, errChanged) {
			return p, grant, err
		}
	}
}

func (c *connection) trackPermission(grant warren.ApprovalScope, cut func(error)) (forget func()) {
	return c.track(&flow{cut: cut, judge: func(now *Policy) error { return c.checkPermission(now, grant) }})
}

// checkPermission returns why what was let out, by that approval or by none, may not go on.
func (c *connection) checkPermission(p *Policy, grant warren.ApprovalScope) error {
	refusal, ask := p.Judge(c.target)
	if refusal != nil && (!ask || !c.who.Stands(grant, c.target)) {
		return refusal
	}
	return nil
}

// awaitApproval asks a person, and returns errChanged if another policy replaces p first.
func (c *connection) awaitApproval(
	ctx context.Context, p *Policy, request warren.Approval, digest string, deadline time.Time,
) (warren.ApprovalScope, error) {
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	forget := c.track(&flow{cut: interrupt, judge: func(now *Policy) error {
		if now != p {
			return errChanged
		}
		return nil
	}})
	defer forget()
	bounded, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	granted, err := c.who.Ask(bounded, request, digest)
	if err != nil && errors.Is(context.Cause(ctx), errChanged) {
		return "", errChanged
	}
	return granted, err
}

// open connects to the target, which has been admitted, and records that.
func (c *connection) open(ctx context.Context, tunnel bool) (*stream, error) {
	p, err := c.who.Policy(ctx)
	if err != nil {
		return nil, err
	}
	if !c.dials.TryAcquire(1) {
		return nil, c.tooMany("connections")
	}
	// If it fails, so does the dial.
	_ = c.dialPace.Wait(ctx)
	s, addrs, err := c.dial(ctx, c.target, p.Access, tunnel)
	if err != nil {
		c.dials.Release(1)
		return nil, err
	}
	event := warren.Event{Type: "connection.opened", Host: c.target.Host, Port: int(c.target.Port), Address: s.RemoteAddr().String()}
	c.who.Record(event)
	ended, end := context.WithCancel(c.ctx)
	s.closed = func() {
		end()
		c.dials.Release(1)
		event.Type = "connection.closed"
		event.BytesSent, event.BytesReceived = s.sent.Load(), s.received.Load()
		c.who.Record(event)
	}
	forget := c.track(&flow{judge: func(now *Policy) error { return judgeAddresses(now, addrs) }, cut: c.cut})
	context.AfterFunc(ended, func() {
		forget()
		if c.wasCut.Load() || c.Session.ctx.Err() != nil {
			_ = s.Reset()
		}
		_ = s.Close()
	})
	return s, nil
}

func judgeAddresses(p *Policy, addrs []netip.AddrPort) error {
	for _, to := range addrs {
		if refusal := p.Access.JudgeAddress(to); refusal != nil {
			return refusal
		}
	}
	return nil
}

// report records why something was refused, or failed.
func (c *connection) report(err error, e warren.Event) {
	e.Type, e.Message = "connection.failed", err.Error()
	e.Host, e.Port = c.target.Host, int(c.target.Port)
	if refusal, ok := errors.AsType[*policy.Refusal](err); ok {
		e.Type, e.Message = "connection.refused", refusal.Why
		e.Rule, e.ApprovalID = refusal.Rule, refusal.Approval
	}
	c.who.Record(e)
}
