package egress

import (
	"net/http"

	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/proxy/egress/credential"
	"github.com/warren-sandbox/warren/proxy/egress/mount"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

// Mount is a bucket that a guest reaches at a port of its host. Only requests that come that way get its credentials.
// Its server is judged like any other.
type Mount struct {
	*mount.Bucket
	Credentials *credential.Injector
}

// mountPort returns the position of the mount that a guest has dialled, or false if there is none.
func (p *Policy) mountPort(t policy.Target) (position int, _ bool) {
	position = int(t.Port) - wire.FirstMountPort
	return position, t.Host == wire.HostIP && p.Mounts[position] != nil
}

// serveMount takes the connection's requests for ones to the bucket's server.
func (c *connection) serveMount(p *Policy, position int) {
	bucket := p.Mounts[position].Bucket
	c.target = bucket.Target
	s := &site{connection: c, scheme: protocolHTTPS}
	if bucket.Scheme == protocolHTTP {
		s = c.plainSite()
	}
	s.mount = &siteMount{bucket, position}
	s.serve(c.guest, nil)
}

// siteMount is the mount that a site serves. A principal's mounts never change.
type siteMount struct {
	*mount.Bucket
	position int
}

// admit returns the request to send in place of the guest's. With no mount that is the same.
func (m *siteMount) admit(r *http.Request) (*http.Request, error) {
	if m == nil {
		return r, nil
	}
	return m.Admit(r)
}

// policyUnder returns the policy for a request that has been admitted.
func (m *siteMount) policyUnder(p *Policy) *Policy {
	if m == nil {
		return p
	}
	own := *p
	own.Credentials = p.Mounts[m.position].Credentials
	return &own
}
