package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

// The names of HTTP in a TLS hello.
const (
	alpnHTTP2  = "h2"
	alpnHTTP11 = "http/1.1"
	alpnHTTP10 = "http/1.0"
)

var httpProtocols = []string{alpnHTTP2, alpnHTTP11, alpnHTTP10}

// maxUnusedAge is how long a server is trusted to keep a connection that has had no request.
const maxUnusedAge = 2 * time.Second

func isHTTP(protocol string) bool { return slices.Contains(httpProtocols, protocol) }

// namesSites reports whether a protocol is HTTP, or a relative or a draft of it.
func namesSites(protocol string) bool {
	return slices.ContainsFunc([]string{"h2", "h3", "http", "spdy", "grpc"}, func(prefix string) bool {
		return strings.HasPrefix(strings.ToLower(protocol), prefix)
	})
}

// openCovered serves HTTPS to a host that a rule or a callback covers. Each request is admitted by itself.
func (c *connection) openCovered(p *Policy, o opening) error {
	offer := slices.DeleteFunc(slices.Clone(o.alpn), func(protocol string) bool { return !isHTTP(protocol) })
	if c.needsNobody(p, c.target) {
		o.server = webServer
		return c.openTLS(o, offer, true)
	}
	// The name can't be looked up before a person has decided, so the guest gets what any server speaks.
	guest, err := c.secureGuest(o, []string{alpnHTTP11, alpnHTTP10, alpnHTTP2})
	if err != nil {
		c.reportHandshake(err)
		return nil
	}
	c.secureSite(o, guest).serve(guest, nil)
	return nil
}

// openListed serves TLS that has been admitted, and is opened only so that its requests' Hosts are checked.
func (c *connection) openListed(o opening) error {
	offer := slices.DeleteFunc(slices.Clone(o.alpn), func(protocol string) bool { return namesSites(protocol) && !isHTTP(protocol) })
	return c.openTLS(o, offer, false)
}

// openTLS shakes hands with the server first, so that the guest gets the protocol which the server chose.
func (c *connection) openTLS(o opening, offer []string, mustVerify bool) error {
	origin := &origin{c: c, name: c.nameIn(o)}
	waiting, stop := c.whileWaiting(o)
	server, err := origin.connect(waiting, offer)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted && !mustVerify {
		// Whether to go on is the program's to decide, so it gets a certificate that it can't verify either.
		c.unverified = err
		server, err = origin.connect(waiting, offer)
	}
	stop()
	if err != nil {
		return origin.explain(plain(err))
	}
	var chosen []string
	if protocol := server.ConnectionState().NegotiatedProtocol; protocol != "" {
		chosen = []string{protocol}
	}
	guest, err := c.secureGuest(o, chosen)
	if err != nil {
		c.reportHandshake(err)
		return nil
	}
	s := c.secureSite(o, guest)
	s.origin = origin
	origin.keep(server)
	// A hello that offers HTTP is taken for a web server's, unless the server then chooses something else.
	declinedHTTP := s.protocol != "" && slices.ContainsFunc(o.alpn, isHTTP)
	if isHTTP(s.protocol) || o.server == webServer && !declinedHTTP {
		s.serve(guest, nil)
	} else {
		s.serveAnyProtocol(o, &stream{Conn: guest}, &stream{Conn: server})
	}
	return nil
}

// serveAnyProtocol serves opened TLS by what the guest turns out to speak inside it.
func (s *site) serveAnyProtocol(outer opening, guest, server *stream) {
	// A guest that has ended does so again at the next read.
	_ = awaitEither(guest, server, 0)
	// Port 443 no longer says anything of the protocol.
	inner, err := sniffInTime(guest, 0)
	if err != nil {
		s.report(plain(err), warren.Event{})
		return
	}
	if inner.protocol == protocolHTTP {
		s.serve(guest, nil)
		return
	}
	outer.server = otherServer
	if s.keepUnread(outer) && s.keepUnread(inner) {
		s.join(guest, server, inner)
	}
}

// nameIn returns the host that the guest expects a certificate for.
func (c *connection) nameIn(o opening) string {
	if name, ok := policy.Name(o.serverName); ok {
		return name
	}
	return c.target.Host
}

// secureGuest answers the guest's hello with the first of the protocols that it offers.
func (c *connection) secureGuest(o opening, protocols []string) (*tls.Conn, error) {
	authorityFor := c.cfg.Authority
	if c.unverified != nil {
		authorityFor = c.untrusted
	}
	authority, err := authorityFor()
	if err != nil {
		return nil, err
	}
	// A guest that named another host gets a certificate that lets it read its refusal.
	leaf, err := authority.leaf(c.nameIn(o))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c.ctx, openingWait)
	defer cancel()
	conn := tls.Server(c.guest, &tls.Config{Certificates: []tls.Certificate{*leaf}, NextProtos: protocols, SessionTicketsDisabled: true})
	err = conn.HandshakeContext(ctx)
	return conn, err
}

func (c *connection) reportHandshake(err error) {
	if c.ctx.Err() != nil {
		return
	}
	cause := "the program doesn't trust the egress CA; add a host whose certificate it pins to no_proxy"
	if c.unverified != nil {
		cause = "the server's certificate is one that the node can't verify; add a host with a CA of its own to no_proxy"
	}
	c.report(fmt.Errorf("the guest's TLS handshake with the node failed (%w), as it does if %s", plain(err), cause), warren.Event{})
}

// origin makes the node's TLS connections to the server that one of a guest's connections is for. It is safe for concurrent use.
type origin struct {
	c *connection
	// name is what the server is asked for, and its certificate verified for.
	name string
	// wantsCertificate says that the server has asked for the client's.
	wantsCertificate atomic.Bool

	mu sync.Mutex
	// first was made before the guest's handshake, and is still to be used.
	first  *tls.Conn
	keptAt time.Time
}

func (o *origin) connect(ctx context.Context, offer []string) (*tls.Conn, error) {
	raw, err := o.c.upstream(ctx, true)
	if err != nil {
		return nil, err
	}
	config := o.c.Verifying()
	config.ServerName, config.NextProtos = o.name, offer
	config.InsecureSkipVerify = o.c.unverified != nil
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		o.wantsCertificate.Store(true)
		return new(tls.Certificate), nil
	}
	ctx, cancel := context.WithTimeout(ctx, dialWait)
	defer cancel()
	conn := tls.Client(raw, config)
	err = conn.HandshakeContext(ctx)
	if err == nil {
		return conn, nil
	}
	_ = raw.Close()
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, errors.New("it didn't finish a TLS handshake in time")
	}
	return nil, err
}

func (o *origin) keep(first *tls.Conn) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.first, o.keptAt = first, time.Now()
}

// next returns the connection that was kept, or else a new one.
func (o *origin) next(offer []string) (*tls.Conn, error) {
	o.mu.Lock()
	first, age := o.first, time.Since(o.keptAt)
	o.first = nil
	o.mu.Unlock()
	if first != nil && age < maxUnusedAge {
		return first, nil
	}
	if first != nil {
		_ = first.Close()
	}
	return o.connect(o.c.ctx, offer)
}

// explain adds the way out to a failure that the lack of a client certificate may have caused.
func (o *origin) explain(err error) error {
	if !o.wantsCertificate.Load() {
		return err
	}
	return fmt.Errorf("%w; it asks for a client certificate, which passes only to a host in no_proxy that no rule covers", err)
}
