package egress

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

const mismatchRule = "name_mismatch"

// checkServerName makes a TLS hello agree with the connection.
func (c *connection) checkServerName(p *Policy, o opening) error {
	if o.serverName == "" || c.isTarget(o.serverName) {
		return nil
	}
	return c.checkOtherName(p, "its TLS hello", o.serverName)
}

// checkHost makes a request's Host agree with the connection, and so with the server's certificate.
func (s *site) checkHost(r *http.Request) error {
	if r.Method == http.MethodConnect {
		return policy.Refuse(mismatchRule, "a sandbox can't use an HTTP proxy of its own, and needs none")
	}
	const what = "the request's Host"
	named := url.URL{Host: cmp.Or(r.Host, s.target.String())}
	otherPort := named.Port() != "" && named.Port() != fmt.Sprint(s.target.Port)
	if r.URL.Opaque != "" || otherPort {
		return s.mismatch(what, r.Host)
	}
	if s.isTarget(named.Hostname()) {
		return nil
	}
	// An upstream proxy would go by the name, even where the connection is to an address.
	if s.proxy != nil {
		return s.mismatch(what, r.Host)
	}
	p, err := s.who.Policy(r.Context())
	if err != nil {
		return err
	}
	return s.checkOtherName(p, what, named.Hostname())
}

func (c *connection) isTarget(host string) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.Unmap().String() == c.target.Host
	}
	name, _ := policy.Name(host)
	return name == c.target.Host
}

// checkOtherName lets a guest name a host other than the target only at an IP address,
// and only one that it could connect to unread. Many sites can share an address.
func (c *connection) checkOtherName(p *Policy, what, host string) error {
	if _, err := netip.ParseAddr(c.target.Host); err != nil {
		return c.mismatch(what, host)
	}
	if c.unknown != nil {
		return c.unknown
	}
	if refusal, ask := p.Judge(c.target); refusal != nil && !ask {
		return refusal
	}
	name, ok := policy.Name(host)
	named := policy.Target{Host: name, Port: c.target.Port}
	switch {
	case !ok:
		return c.mismatch(what, host)
	case p.Credentials.Covers(named):
		return policy.Refuse(mismatchRule, "%s names %s, which a rule or a callback covers; connect to it by name", what, name)
	case !c.needsNobody(p, named):
		return policy.Refuse(mismatchRule,
			"the connection is to %s, and %s names %s, which the allow list must have too", c.target, what, name)
	}
	return nil
}

func (c *connection) mismatch(what, host string) error {
	return policy.Refuse(mismatchRule, "the connection is to %s, and %s names %.100q", c.target, what, host)
}
