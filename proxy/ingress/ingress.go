// Package ingress serves sandboxes' ports at URLs that take a token in place of an
// API key. A guest is hostile, and so are its pages: it never sees a token, and no
// page of its shares an origin with the API or with another port.
//
// It is implementation, and no part of Warren's Go API.
package ingress

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
)

const (
	// defaultDomain is one whose subdomains browsers take to be this machine.
	defaultDomain = "localhost"
	// pathPrefix begins the URLs on the API's own host, which serve only programs.
	pathPrefix = "/v1/services/"
	sitePart   = `([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})--([1-9]\d{0,4})`
)

var sitePath = regexp.MustCompile(`^` + pathPrefix + sitePart + `(/|$)`)

// Site is one port of one sandbox.
type Site struct {
	Sandbox string
	Port    uint16
}

func (s Site) label() string { return fmt.Sprintf("%s--%d", s.Sandbox, s.Port) }

// Pass is what a good token allows.
type Pass struct {
	Expires time.Time
	// KeepHost shows the server the request's own Host, in place of localhost.
	KeepHost bool
	// Machine, unless it is empty, names the sandbox's machine. Requests with the same one may share a connection.
	Machine string
	// Running reports whether that machine still runs the sandbox.
	Running func() bool
	// Hostname, if it is set, returns the guest's own.
	Hostname func() string
	// Check returns an error once the token has been revoked.
	Check func() error

	// The rest are for a request that [Proxy.Forward] is given.

	// Dial replaces the gate's.
	Dial func(context.Context) (net.Conn, error)
	// Host, unless it is empty, is the one to show the server.
	Host string
	// Public lets other sites' pages embed the server's.
	Public bool
	// Secrets are kept from the guest, and from whatever it redirects to.
	Secrets []string
	// Refuse replaces the proxy's.
	Refuse func(http.ResponseWriter, error)
}

// Gate decides who gets in, and leads to the sandboxes.
type Gate interface {
	CheckServiceToken(token string, site Site) (Pass, error)
	// SealToken encrypts a token so that UnsealToken, on any node, opens it only for the same holder.
	SealToken(token, holder string) string
	UnsealToken(sealed, holder string) (token string, ok bool)
	// IsKey reports whether a secret is an API key.
	IsKey(secret string) bool
	// DialService wakes the sandbox, and keeps it awake until the connection is closed.
	DialService(context.Context, Site) (net.Conn, error)
}

// Config is what a [Proxy] needs.
type Config struct {
	Gate Gate
	// Domain has a host under it for each site, and may have a port. Empty means localhost.
	Domain string
	// APIHost is the API's public one, if it has that, even if it is under Domain.
	APIHost string
	// Base returns the URL by which a request's client reaches the API.
	Base func(*http.Request) string
	// Reach has a request that has been let in served where its sandbox is: by here, or by another node.
	// It ends the request once check fails.
	Reach func(w http.ResponseWriter, r *http.Request, sandbox string, check func() error, here http.HandlerFunc)
	// Refuse answers with an error, which is an [Unreachable] if the guest is at fault.
	Refuse func(http.ResponseWriter, error)
	// Closing ends when the node is about to.
	Closing context.Context
}

// Unreachable is a failure to get an answer from a sandbox's server.
type Unreachable struct{ error }

// Proxy is the reverse proxy that serves every site.
type Proxy struct {
	cfg      Config
	siteHost *regexp.Regexp
	// fresh makes a connection for each request, and kept reuses them.
	fresh, kept *http.Transport
	programs    programs
}

// New returns a proxy.
func New(cfg Config) *Proxy {
	if cfg.Reach == nil {
		cfg.Reach = func(w http.ResponseWriter, r *http.Request, _ string, _ func() error, here http.HandlerFunc) {
			here(w, r)
		}
	}
	domain, _, _ := strings.Cut(cmp.Or(strings.ToLower(cfg.Domain), defaultDomain), ":")
	p := &Proxy{cfg: cfg, siteHost: regexp.MustCompile(`^` + sitePart + `\.` + regexp.QuoteMeta(domain) + `\.?(:\d+)?$`)}
	p.fresh, p.kept = newTransport(cfg.Gate, false), newTransport(cfg.Gate, true)
	return p
}

// URLs returns a site's URL for programs, and the link that lets a browser in. Only
// browsers can be relied on to resolve names under localhost, so without a domain
// the first is on the API's host.
func (p *Proxy) URLs(r *http.Request, site Site, token string) (service, browser string) {
	base, _ := url.Parse(p.cfg.Base(r))
	host := site.label() + "." + cmp.Or(strings.ToLower(p.cfg.Domain), defaultDomain)
	if base.Port() != "" && !strings.Contains(host, ":") {
		host += ":" + base.Port()
	}
	origin := base.Scheme + "://" + host
	service = origin + "/"
	if p.cfg.Domain == "" {
		service = p.cfg.Base(r) + pathPrefix + site.label() + "/"
	}
	return service, origin + authPath + "?token=" + token
}

// visit is one request to a site.
type visit struct {
	site Site
	pass Pass
	// token is the one in the request's header. A browser's has none.
	token string
	// origin is the site's as the client sees it, and prefix the path that it is under there.
	origin, prefix string
	// strip is the part of the request's path that is not the server's.
	strip string
}

// refuseNeighbour keeps the API off the other hosts under the operator's domain,
// which browsers take for the same site as the guests' pages.
func (p *Proxy) refuseNeighbour(w http.ResponseWriter, r *http.Request) bool {
	if p.cfg.Domain == "" {
		return false
	}
	name := func(host string) string {
		return strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
	}
	if !strings.HasSuffix(name(r.Host), "."+name(p.cfg.Domain)) || name(r.Host) == name(p.cfg.APIHost) {
		return false
	}
	p.cfg.Refuse(w, errNoService)
	return true
}

var errNoService = warren.Errorf(warren.ErrNotFound, "there is no service at this address")

// Serve answers a request if it is for a site, and reports whether it was. Nothing
// else may be served on a site's host. A server may leave the request's body unread,
// so the caller must close that before its handler returns.
func (p *Proxy) Serve(w http.ResponseWriter, r *http.Request) bool {
	parts := p.siteHost.FindStringSubmatch(strings.ToLower(r.Host))
	onOwnHost := parts != nil
	if !onOwnHost {
		parts = sitePath.FindStringSubmatch(r.URL.EscapedPath())
	}
	if parts == nil {
		return p.refuseNeighbour(w, r)
	}
	base, err := url.Parse(p.cfg.Base(r))
	port, portErr := strconv.ParseUint(parts[2], 10, 16)
	if err != nil || portErr != nil {
		p.cfg.Refuse(w, errNoService)
		return true
	}
	v := &visit{site: Site{parts[1], uint16(port)}, origin: base.Scheme + "://" + r.Host}
	if !onOwnHost {
		v.strip = pathPrefix + v.site.label()
		v.origin = base.Scheme + "://" + base.Host
		v.prefix = base.Path + v.strip
	}
	if onOwnHost && strings.HasPrefix(r.URL.Path, ownPaths) {
		if err := p.logIn(w, r, v); err != nil {
			p.cfg.Refuse(w, err)
		}
		return true
	}
	if err := p.admit(r, v); err != nil {
		p.cfg.Refuse(w, err)
		return true
	}
	p.cfg.Reach(w, r, v.site.Sandbox, v.pass.Check, func(w http.ResponseWriter, r *http.Request) { p.forward(w, r, v) })
	return true
}

// Forward serves a request that another has let in, on its sandbox's node. prefix is the
// start of its path that is not the server's, which is empty on a host of the site's own.
func (p *Proxy) Forward(w http.ResponseWriter, r *http.Request, site Site, pass Pass, prefix string) {
	base, _ := url.Parse(p.cfg.Base(r))
	v := &visit{site: site, pass: pass, origin: base.Scheme + "://" + r.Host, strip: prefix, prefix: prefix}
	p.forward(w, r, v)
}

// IsSite reports whether a request is for a site.
func (p *Proxy) IsSite(r *http.Request) bool {
	return strings.HasPrefix(r.URL.Path, pathPrefix) || p.IsOwnHost(r)
}

// IsOwnHost reports whether a request is for a site's host, on which nothing else may be served.
func (p *Proxy) IsOwnHost(r *http.Request) bool {
	return p.siteHost.MatchString(strings.ToLower(r.Host))
}
