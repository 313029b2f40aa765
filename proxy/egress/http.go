package egress

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"sync"

	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

// The headers by which a program knows an answer for the node's own.
const (
	RuleHeader     = "X-Warren-Refused"
	ApprovalHeader = "X-Warren-Approval"
	FailureHeader  = "X-Warren-Failed"
)

// What the HTTP library would log quotes guests and servers.
var silent = log.New(io.Discard, "", 0)

// site is a connection whose requests are read and sent on one by one.
type site struct {
	*connection
	scheme string
	// proxy is set if requests go to an upstream proxy as such, and not through a tunnel.
	proxy *url.URL
	// failed, if it is set, hears why a request went nowhere, in place of the guest.
	failed func(error)
	// protocol is the one that the guest's TLS agreed on, if any.
	protocol string
	// origin connects to the server, if that is over TLS.
	origin *origin
	// mount is set if the guest dialled a bucket's port.
	mount *siteMount

	guestSpellings, serverSpellings spellings

	transportOnce sync.Once
	transport     http.RoundTripper
}

func (c *connection) plainSite() *site {
	s := &site{connection: c, scheme: protocolHTTP}
	// Proxies seldom tunnel to this port, so a tunnel is used only if there is one already.
	if c.target.Port == portHTTP && c.early == nil {
		s.proxy, _ = c.proxyFor(c.target)
	}
	return s
}

func (c *connection) secureSite(o opening, guest *tls.Conn) *site {
	return &site{
		connection: c, scheme: protocolHTTPS,
		protocol: guest.ConnectionState().NegotiatedProtocol, origin: &origin{c: c, name: c.nameIn(o)},
	}
}

// serve serves the guest's requests. With a refusal, that is the answer to each.
func (s *site) serve(guest net.Conn, refusal error) {
	h2 := s.protocol == alpnHTTP2
	if sniffed, ok := guest.(*stream); ok {
		h2 = bytes.HasPrefix(sniffed.ahead, []byte("PRI "))
	}
	if !h2 {
		s.guestSpellings.expectHead()
		guest = &stream{Conn: guest, see: s.guestSpellings.see}
	}
	streams := fewStreams
	if h2 && s.streams.TryAcquire(manyStreams) {
		streams = manyStreams
		defer s.streams.Release(manyStreams)
	}
	ended := make(chan struct{})
	end := sync.OnceFunc(func() { close(ended) })
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if refusal != nil {
				w.Header().Set("Connection", "close")
				s.answer(w, r, refusal)
				return
			}
			watched := &watchedWriter{ResponseWriter: spellingWriter{w, &s.serverSpellings}}
			defer func() {
				if watched.taken {
					end()
				}
			}()
			s.forward(watched, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				end()
			} else if state == http.StateIdle && !h2 {
				s.guestSpellings.expectHead()
			}
		},
		BaseContext:       func(net.Listener) context.Context { return s.ctx },
		ReadHeaderTimeout: openingWait, IdleTimeout: idleWait, MaxHeaderBytes: maxOpening / 2, ErrorLog: silent,
		Protocols: new(http.Protocols), DisableGeneralOptionsHandler: true,
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: streams, MaxReceiveBufferPerConnection: 256 << 10, MaxReadFrameSize: 16 << 10},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	_ = server.Serve(&singleListener{conn: guest, addr: guest.LocalAddr()})
	select {
	case <-ended:
		_ = s.guest.Close()
	case <-s.ctx.Done():
	}
}

// singleListener is a listener with one connection.
type singleListener struct {
	conn net.Conn
	addr net.Addr
}

func (l *singleListener) Accept() (net.Conn, error) {
	conn := l.conn
	l.conn = nil
	if conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (l *singleListener) Close() error   { return nil }
func (l *singleListener) Addr() net.Addr { return l.addr }

// transportFor returns what sends this connection's requests, and no other's, in the guest's version of HTTP.
func (s *site) transportFor(r *http.Request) http.RoundTripper {
	s.transportOnce.Do(func() {
		h2 := r.ProtoMajor == 2
		secure := s.scheme == protocolHTTPS
		if secure && s.origin == nil {
			s.origin = &origin{c: s.connection, name: s.target.Host}
		}
		t := &http.Transport{
			DisableCompression: true, MaxResponseHeaderBytes: maxOpening, IdleConnTimeout: idleWait, ExpectContinueTimeout: silenceWait,
			Protocols: new(http.Protocols), HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 20},
			DialContext:    func(context.Context, string, string) (net.Conn, error) { return s.dialPlain() },
			DialTLSContext: func(context.Context, string, string) (net.Conn, error) { return s.dialSecure(h2) },
		}
		t.Protocols.SetHTTP1(secure || !h2 || s.proxy != nil)
		t.Protocols.SetHTTP2(secure && h2)
		t.Protocols.SetUnencryptedHTTP2(!secure && h2 && s.proxy == nil)
		if s.proxy != nil {
			// The connection that it is given already has any TLS that the proxy needs.
			t.Proxy = http.ProxyURL(&url.URL{Scheme: protocolHTTP, User: s.proxy.User, Host: s.proxy.Host})
		}
		s.transport = spellingTransport{Transport: t, guest: &s.guestSpellings, server: &s.serverSpellings}
		if h2 {
			s.transport = t
		}
	})
	return s.transport
}

func (s *site) dialPlain() (net.Conn, error) {
	conn, err := s.upstream(s.ctx, s.proxy == nil)
	if err != nil {
		return nil, err
	}
	return &stream{Conn: conn, see: s.serverSpellings.see}, nil
}

func (s *site) dialSecure(h2 bool) (net.Conn, error) {
	offer := []string{alpnHTTP11}
	if h2 {
		offer = []string{alpnHTTP2, alpnHTTP11}
	} else if s.protocol == "" {
		offer = nil
	}
	conn, err := s.origin.next(offer)
	if err != nil {
		return nil, err
	}
	if h2 {
		// The library looks at it to see which version the server chose.
		return conn, nil
	}
	return &stream{Conn: conn, see: s.serverSpellings.see}, nil
}

// answer tells the guest why its request went nowhere.
func (s *site) answer(w http.ResponseWriter, r *http.Request, err error) {
	if s.failed != nil {
		s.failed(err)
		return
	}
	status, grpcStatus := http.StatusBadGateway, "14"
	var text string
	if refusal, ok := errors.AsType[*policy.Refusal](err); ok {
		status, grpcStatus = http.StatusForbidden, "7"
		text = fmt.Sprintf("warren: refused %s: %v", s.target, refusal)
		w.Header().Set(RuleHeader, refusal.Rule)
		if refusal.Approval != "" {
			w.Header().Set(ApprovalHeader, refusal.Approval)
		}
		if refusal.Rule == limitRule {
			status, grpcStatus = http.StatusTooManyRequests, "8"
		}
	} else {
		if s.origin != nil {
			err = s.origin.explain(err)
		}
		text = fmt.Sprintf("warren: %s can't be reached: %v", s.target, err)
		w.Header().Set(FailureHeader, "true")
	}
	if isGRPC(r.Header) {
		w.Header().Set("Content-Type", "application/grpc")
		w.Header().Set("Grpc-Status", grpcStatus)
		w.Header().Set("Grpc-Message", url.PathEscape(text))
		return
	}
	http.Error(w, text, status)
}
