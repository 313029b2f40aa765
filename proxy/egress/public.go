package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

// DialPublic connects the node itself to a host:port that a user named, if a
// guest could reach its address. A refusal is a [warren.ErrForbidden].
func (p *Proxy) DialPublic(ctx context.Context, address string) (net.Conn, error) {
	target, err := parseTarget(address)
	if err != nil {
		return nil, err
	}
	s, _, err := p.dial(ctx, target, policy.Access{}, true)
	if err != nil {
		return nil, classify(err)
	}
	return s, nil
}

// CheckPublic refuses a host:port that leads to any address which a guest couldn't
// reach. It passes a name that the node can't resolve, since a proxy may be able to.
func (p *Proxy) CheckPublic(ctx context.Context, address string) error {
	target, err := parseTarget(address)
	if err != nil {
		return err
	}
	_, refusal, _ := p.resolve(ctx, target, policy.Access{})
	return classify(refusal)
}

func parseTarget(address string) (policy.Target, error) {
	host, port, _ := net.SplitHostPort(address)
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return policy.Target{}, errors.New("a port is from 1 to 65535")
	}
	if _, err := netip.ParseAddr(host); err == nil {
		return policy.Target{Host: host, Port: uint16(number)}, nil
	}
	name, ok := policy.Name(host)
	if !ok {
		return policy.Target{}, errNoHost
	}
	return policy.Target{Host: name, Port: uint16(number)}, nil
}

// classify gives a refusal its class, and leaves any other error as it is.
func classify(err error) error {
	if refusal, ok := errors.AsType[*policy.Refusal](err); ok {
		return warren.Errorf(warren.ErrForbidden, "%w", refusal)
	}
	return err
}
