// Package egress is a guest's only way out. It takes each connection from a socket
// that no other guest can reach, judges it by its name, and dials from the node.
//
// It is implementation, and no part of Warren's Go API.
package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/netip"
	"net/url"
	"sync"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/proxy/egress/credential"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

// Config has the operator's settings.
type Config struct {
	Addresses policy.Addresses
	// Roots verify the servers that credentials are sent to. Nil means the system's.
	Roots *x509.CertPool
	// Upstream returns the HTTP proxy that the node must use to reach a URL, or nil. It may be nil itself.
	Upstream func(*url.URL) (*url.URL, error)
	// MaxConnections bounds each guest's connections, and also its requests in flight.
	MaxConnections int
	// Rate bounds the bytes that each guest sends in a second, and those that it receives. Zero is no bound.
	Rate int64
	// Authority returns the CA that guests trust.
	Authority func() (*Authority, error)
	// Lookup resolves a name. Nil means the system's resolver.
	Lookup func(ctx context.Context, name string) ([]netip.Addr, error)
}

// Policy is what a principal may do. A change makes a new one.
type Policy struct {
	Access policy.Access
	// NoProxy has the hosts whose TLS is opened only for a rule or a callback.
	NoProxy policy.NoProxy
	// Approvals has a person decide on what is outside the allow list.
	Approvals bool
	// Closed, if it is set, refuses everything.
	Closed      *policy.Refusal
	Credentials *credential.Injector
	// Mounts has the principal's buckets, by their positions among its mounts.
	Mounts map[int]*Mount
}

// Judge is [policy.Access.Judge] for the whole policy.
func (p *Policy) Judge(t policy.Target) (_ *policy.Refusal, ask bool) {
	if p.Closed != nil {
		return p.Closed, false
	}
	return p.Access.Judge(t, p.Approvals)
}

// checksHosts reports whether HTTPS to a target must be opened, so that no request names another site on the same server.
func (p *Policy) checksHosts(t policy.Target) bool {
	return p.Access.Confines(t.Port, p.Approvals) && !p.NoProxy.Has(t)
}

// Principal is whoever a [Session]'s connections are made for.
type Principal interface {
	// Policy returns the one in force. It waits while the principal has none yet.
	Policy(context.Context) (*Policy, error)
	// Ask waits for a person's decision, and returns how far one that allows
	// the request reaches. digest is the same for a retry. The error for a denial, or
	// for a ctx that ended first, is a [*policy.Refusal].
	Ask(ctx context.Context, request warren.Approval, digest string) (warren.ApprovalScope, error)
	// Stands reports whether what was let out to a target, by such a decision or by none, may go on.
	Stands(granted warren.ApprovalScope, t policy.Target) bool
	// Record adds who it is to an event, and logs that.
	Record(warren.Event)
}

// Proxy is a node's egress proxy, which all of its guests share. Each guest has a [Session] to it.
type Proxy struct {
	cfg    Config
	client *http.Client
	// untrusted returns the CA that stands in for a server's which the node doesn't trust. No guest trusts it.
	untrusted func() (*Authority, error)
}

// New returns a Proxy.
func New(cfg Config) *Proxy {
	p := &Proxy{cfg: cfg, untrusted: sync.OnceValues(newUntrustedAuthority)}
	if p.cfg.Lookup == nil {
		p.cfg.Lookup = lookup
	}
	p.client = &http.Client{
		Transport:     p.ownTransport(),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return p
}

// Client makes the node's own calls to servers that users name. It dials only
// what a guest could, and follows no redirect.
func (p *Proxy) Client() *http.Client { return p.client }

// Close ends the connections that the client keeps.
func (p *Proxy) Close() { p.client.CloseIdleConnections() }

// Verifying returns the settings with which the node checks servers.
func (p *Proxy) Verifying() *tls.Config {
	return &tls.Config{RootCAs: p.cfg.Roots, MinVersion: tls.VersionTLS12}
}
