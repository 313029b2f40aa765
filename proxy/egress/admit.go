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

// flow is something in progress that a change of policy can end.
type flow struct {
	// judge returns why it may not go on, or nil.
	judge func(*Policy) error
	cut   func(why error)
}

// track has a flow judged now, in case the policy has just changed, and at each review until forget.
func (l *Link) track(f *flow) (forget func()) {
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
func (l *Link) Review() {
	l.mu.Lock()
	flows := slices.Collect(maps.Keys(l.flows))
	l.mu.Unlock()
	l.review(flows...)
}

func (l *Link) review(flows ...*flow) {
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

// question describes a request for a person, and gives the digest that a retry has too.
type question func() (_ warren.Approval, digest string, _ error)

// admit returns once a connection or a request may go out. cut is called if it
// later may not, unless release has been.
func (c *connection) admit(ctx context.Context, describe question, cut func(error)) (_ *Policy, release func(), _ error) {
	if c.unknown != nil {
		return nil, nil, c.unknown
	}
	var (
		request  warren.Approval
		digest   string
		deadline time.Time
	)
	for {
		p, err := c.who.Policy(ctx)
		if err != nil {
			return nil, nil, err
		}
		var approval warren.ApprovalScope
		switch refusal, ask := p.Judge(c.target); {
		case refusal == nil:
		case !ask:
			return nil, nil, refusal
		default:
			if digest == "" {
				if request, digest, err = describe(); err != nil {
					return nil, nil, err
				}
				request.Host, request.Port, deadline = c.target.Host, int(c.target.Port), time.Now().Add(Hold)
			}
			if approval, err = c.hold(ctx, p, request, digest, deadline); errors.Is(err, errChanged) {
				continue
			} else if err != nil {
				return nil, nil, err
			}
		}
		return p, c.track(&flow{cut: cut, judge: func(now *Policy) error {
			if refusal, ask := now.Judge(c.target); refusal != nil && (!ask || !c.who.Stands(approval, c.target)) {
				return refusal
			}
			return nil
		}}), nil
	}
}

func (c *connection) hold(ctx context.Context, p *Policy, request warren.Approval, digest string, deadline time.Time) (warren.ApprovalScope, error) {
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	defer c.track(&flow{cut: interrupt, judge: func(now *Policy) error {
		if now != p {
			return errChanged
		}
		return nil
	}})()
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
		event.Type, event.BytesSent, event.BytesReceived = "connection.closed", s.sent.Load(), s.received.Load()
		c.who.Record(event)
	}
	forget := c.track(&flow{judge: func(now *Policy) error { return judgeAddresses(now, addrs) }, cut: c.cut})
	context.AfterFunc(ended, func() {
		if forget(); c.wasCut.Load() || c.Link.ctx.Err() != nil {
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
	e.Type, e.Host, e.Port, e.Message = "connection.failed", c.target.Host, int(c.target.Port), err.Error()
	if refusal, ok := errors.AsType[*policy.Refusal](err); ok {
		e.Type, e.Rule, e.ApprovalID, e.Message = "connection.refused", refusal.Rule, refusal.Approval, refusal.Why
	}
	c.who.Record(e)
}
