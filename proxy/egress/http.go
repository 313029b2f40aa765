package egress

import (
	"bytes"
	"cmp"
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

	"github.com/warren-sandbox/warren"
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

	making    sync.Once
	transport *http.Transport
}

// serveHTTP serves the guest's requests. With a refusal, that is the answer to each.
func (c *connection) serveHTTP(o opening, refusal error) {
	s, conn := &site{connection: c, scheme: protocolHTTP}, net.Conn(c.guest)
	h2, streams := bytes.HasPrefix(c.guest.ahead, []byte("PRI ")), fewStreams
	if o.protocol == protocolTLS {
		secured, err := c.handshake(o)
		if err != nil {
			if refusal == nil && c.ctx.Err() == nil {
				c.report(fmt.Errorf("the guest's TLS handshake with the node failed, as it does if the program doesn't trust the egress CA: %w", plain(err)), warren.Event{})
			}
			return
		}
		s.scheme, conn, h2 = protocolHTTPS, secured, secured.ConnectionState().NegotiatedProtocol == "h2"
	} else if c.target.Port == portHTTP {
		// Proxies seldom tunnel to this port.
		s.proxy, _ = c.proxyFor(c.target)
	}
	if h2 && c.streams.TryAcquire(manyStreams) {
		streams = manyStreams
		defer c.streams.Release(manyStreams)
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
			hijacked := &watchedWriter{ResponseWriter: w}
			defer func() {
				if hijacked.taken {
					end()
				}
			}()
			s.forward(hijacked, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				end()
			}
		},
		BaseContext:       func(net.Listener) context.Context { return c.ctx },
		ReadHeaderTimeout: openingWait, IdleTimeout: idleWait, MaxHeaderBytes: maxOpening / 2, ErrorLog: silent,
		Protocols: new(http.Protocols), DisableGeneralOptionsHandler: true,
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: streams, MaxReceiveBufferPerConnection: 256 << 10, MaxReadFrameSize: 16 << 10},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	_ = server.Serve(&single{conn: conn, addr: conn.LocalAddr()})
	select {
	case <-ended:
		_ = c.guest.Close()
	case <-c.ctx.Done():
	}
}

func (c *connection) handshake(o opening) (*tls.Conn, error) {
	authority, err := c.cfg.Authority()
	if err != nil {
		return nil, err
	}
	// A guest that named another host gets a certificate that lets it read its refusal.
	host := c.target.Host
	if name, ok := policy.Name(o.serverName); ok {
		host = name
	}
	leaf, err := authority.leaf(host)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c.ctx, openingWait)
	defer cancel()
	conn := tls.Server(c.guest, &tls.Config{Certificates: []tls.Certificate{*leaf}, NextProtos: []string{"h2", "http/1.1", "http/1.0"}, SessionTicketsDisabled: true})
	return conn, conn.HandshakeContext(ctx)
}

// single is a listener with one connection.
type single struct {
	conn net.Conn
	addr net.Addr
}

func (l *single) Accept() (conn net.Conn, _ error) {
	if conn, l.conn = l.conn, nil; conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (l *single) Close() error   { return nil }
func (l *single) Addr() net.Addr { return l.addr }

// transportFor returns what sends this connection's requests, and no other's, in the guest's version of HTTP.
func (s *site) transportFor(r *http.Request) *http.Transport {
	s.making.Do(func() {
		s.transport = &http.Transport{
			TLSClientConfig: s.Verifying(), TLSHandshakeTimeout: dialWait, DisableCompression: true,
			MaxResponseHeaderBytes: maxOpening, IdleConnTimeout: idleWait, ExpectContinueTimeout: silenceWait,
			Protocols: new(http.Protocols), HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 20},
			DialContext: func(context.Context, string, string) (net.Conn, error) {
				conn, err := s.upstream(s.ctx, s.proxy == nil)
				if err != nil {
					return nil, err
				}
				return conn, nil
			},
		}
		h2, secure := r.ProtoMajor == 2, s.scheme == protocolHTTPS
		s.transport.Protocols.SetHTTP1(secure || !h2 || s.proxy != nil)
		s.transport.Protocols.SetHTTP2(secure && h2)
		s.transport.Protocols.SetUnencryptedHTTP2(!secure && h2 && s.proxy == nil)
		if s.proxy != nil {
			// The connection that it is given already has any TLS that the proxy needs.
			s.transport.Proxy = http.ProxyURL(&url.URL{Scheme: protocolHTTP, User: s.proxy.User, Host: s.proxy.Host})
		}
	})
	return s.transport
}

// answer tells the guest why its request went nowhere.
func (s *site) answer(w http.ResponseWriter, r *http.Request, err error) {
	if s.failed != nil {
		s.failed(err)
		return
	}
	status, grpcStatus, text := http.StatusBadGateway, "14", fmt.Sprintf("warren: %s can't be reached: %v", s.target, err)
	if refusal, ok := errors.AsType[*policy.Refusal](err); ok {
		status, grpcStatus, text = http.StatusForbidden, "7", fmt.Sprintf("warren: refused %s: %v", s.target, refusal)
		if w.Header().Set(RuleHeader, refusal.Rule); refusal.Approval != "" {
			w.Header().Set(ApprovalHeader, refusal.Approval)
		}
		if refusal.Rule == limitRule {
			status, grpcStatus = http.StatusTooManyRequests, "8"
		}
	} else {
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

// checkHost makes a request's Host agree with the connection, and so with the server's certificate.
func (s *site) checkHost(r *http.Request) error {
	named := url.URL{Host: cmp.Or(r.Host, s.target.Host)}
	name, _ := policy.Name(named.Hostname())
	// An upstream proxy would go by the name, even where the connection is to an address.
	agrees := name == s.target.Host || s.proxy == nil && s.agrees(name)
	switch port := named.Port(); {
	case r.Method == http.MethodConnect:
		return policy.Refuse(mismatchRule, "a sandbox can't use an HTTP proxy of its own, and needs none")
	case r.URL.Opaque != "" || !agrees || port != "" && port != fmt.Sprint(s.target.Port):
		return policy.Refuse(mismatchRule, "the connection is to %s, and the request's Host is %.100q", s.target, r.Host)
	}
	return nil
}
