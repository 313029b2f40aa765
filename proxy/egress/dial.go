package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

const (
	dialWait = 30 * time.Second
	// nextAddressWait is how long one address is tried before the next is too.
	nextAddressWait = 300 * time.Millisecond
	maxAddresses    = 8
	// idleWait is how long an HTTP connection is kept with no request on it.
	idleWait = 5 * time.Minute
)

// lookup resolves a name. It never lets the node's search domains make a name into another.
func lookup(ctx context.Context, name string) ([]netip.Addr, error) {
	if strings.Contains(name, ".") {
		return net.DefaultResolver.LookupNetIP(ctx, "ip", name+".")
	}
	// A rooted name with no dot isn't found in /etc/hosts.
	onlyHosts := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errNoHost }}
	addrs, _ := onlyHosts.LookupNetIP(ctx, "ip", name)
	return addrs, nil
}

// errNoHost gives no detail, since a resolver's errors name the node's own servers.
var errNoHost = errors.New("there is no such host")

// resolve returns the addresses of a target that may be dialled. Those are what is
// dialled, so a name that then resolves anew changes nothing.
func (p *Proxy) resolve(ctx context.Context, t policy.Target, access policy.Access) (allowed []netip.AddrPort, refusal, err error) {
	literal, err := netip.ParseAddr(t.Host)
	addrs := []netip.Addr{literal}
	if err != nil {
		addrs, err = p.cfg.Lookup(ctx, t.Host)
		if len(addrs) == 0 {
			if dns, ok := errors.AsType[*net.DNSError](err); ok && !dns.IsNotFound {
				return nil, nil, errors.New("the node's resolver gave no answer for the name")
			}
			return nil, nil, errNoHost
		}
	}
	for _, addr := range addrs {
		to := netip.AddrPortFrom(addr.Unmap(), t.Port)
		refused := p.cfg.Addresses.Judge(addr)
		if refused == nil {
			refused = access.JudgeAddress(to)
		}
		if refused != nil {
			refusal = refused
		} else if len(allowed) < maxAddresses {
			allowed = append(allowed, to)
		}
	}
	return allowed, refusal, nil
}

// proxyFor returns the upstream proxy for a target, or nil.
func (p *Proxy) proxyFor(t policy.Target) (*url.URL, error) {
	if p.cfg.Upstream == nil {
		return nil, nil
	}
	if t.Port == portHTTP {
		return p.cfg.Upstream(&url.URL{Scheme: protocolHTTP, Host: t.String()})
	}
	return p.cfg.Upstream(&url.URL{Scheme: protocolHTTPS, Host: t.String()})
}

// dial connects to a target, and returns the addresses that it may have reached. With
// tunnel false, a connection to an upstream proxy is left for requests in its own form.
func (p *Proxy) dial(ctx context.Context, t policy.Target, access policy.Access, tunnel bool) (*stream, []netip.AddrPort, error) {
	ctx, cancel := context.WithTimeout(ctx, dialWait)
	defer cancel()
	upstream, err := p.proxyFor(t)
	if err != nil {
		return nil, nil, errors.New("the node's upstream proxy is set wrongly")
	}
	allowed, refusal, err := p.resolve(ctx, t, access)
	switch {
	case upstream != nil && refusal == nil:
		// The proxy makes its own look-up, which may be the only one that works here.
		s, err := p.dialUpstream(ctx, upstream, t, tunnel)
		return s, allowed, err
	case upstream != nil, len(allowed) == 0:
		return nil, nil, cmp.Or(refusal, err)
	}
	conn, err := race(ctx, allowed)
	if err != nil {
		return nil, nil, plain(err)
	}
	return &stream{Conn: conn}, []netip.AddrPort{conn.RemoteAddr().(*net.TCPAddr).AddrPort()}, nil
}

// race returns the first connection to any of the addresses.
func race(ctx context.Context, addrs []netip.AddrPort) (winner net.Conn, err error) {
	type outcome struct {
		conn net.Conn
		err  error
	}
	// A node often has IPv6 addresses for a name, and no route to them.
	slices.SortStableFunc(addrs, func(a, b netip.AddrPort) int { return a.Addr().BitLen() - b.Addr().BitLen() })
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan outcome)
	for running := 0; running > 0 || winner == nil && len(addrs) > 0; {
		var next <-chan time.Time
		if winner == nil && len(addrs) > 0 {
			to := addrs[0]
			go func() {
				conn, err := new(net.Dialer).DialContext(ctx, "tcp", to.String())
				outcomes <- outcome{conn, err}
			}()
			addrs = addrs[1:]
			running++
			next = time.After(nextAddressWait)
		}
		select {
		case <-next:
		case o := <-outcomes:
			running--
			switch {
			case o.err != nil:
				err = cmp.Or(err, o.err)
			case winner != nil:
				_ = o.conn.Close()
			default:
				winner = o.conn
				cancel()
			}
		}
	}
	if winner != nil {
		return winner, nil
	}
	return nil, err
}

// plain drops the addresses from a network error, since a guest will read it.
func plain(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Timeout() {
		return errors.New("it didn't answer in time")
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return errNoHost
	}
	return err
}

func (p *Proxy) dialUpstream(ctx context.Context, upstream *url.URL, t policy.Target, tunnel bool) (_ *stream, err error) {
	var dialer interface {
		DialContext(ctx context.Context, network, address string) (net.Conn, error)
	} = &net.Dialer{}
	usualPort := strconv.Itoa(portHTTP)
	if upstream.Scheme == protocolHTTPS {
		dialer = &tls.Dialer{Config: p.Verifying()}
		usualPort = strconv.Itoa(portHTTPS)
	}
	address := net.JoinHostPort(upstream.Hostname(), cmp.Or(upstream.Port(), usualPort))
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("the node's upstream proxy can't be reached: %w", plain(err))
	}
	s := &stream{Conn: conn}
	if !tunnel {
		return s, nil
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = connect(s, upstream, t)
	closed := !stop()
	if closed || err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("the node's upstream proxy made no connection: %w", cmp.Or(ctx.Err(), plain(err)))
	}
	return s, nil
}

// proxyLogin returns the value of Proxy-Authorization less its scheme, or nothing.
func proxyLogin(upstream *url.URL) string {
	if upstream.User == nil {
		return ""
	}
	password, _ := upstream.User.Password()
	return base64.StdEncoding.EncodeToString([]byte(upstream.User.Username() + ":" + password))
}

func connect(s *stream, upstream *url.URL, t policy.Target) error {
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: t.String()}, Host: t.String(), Header: http.Header{}}
	if login := proxyLogin(upstream); login != "" {
		req.Header.Set("Proxy-Authorization", "Basic "+login)
	}
	if err := req.Write(s.Conn); err != nil {
		return err
	}
	reader := bufio.NewReader(io.LimitReader(s.Conn, maxOpening))
	resp, err := http.ReadResponse(reader, req) //nolint:bodyclose // Its body is the tunnel.
	if err != nil {
		return errors.New("its answer is not HTTP")
	}
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d", resp.StatusCode)
	}
	s.ahead, _ = reader.Peek(reader.Buffered())
	return nil
}

func (p *Proxy) ownTransport() *http.Transport {
	return &http.Transport{
		TLSClientConfig: p.Verifying(), ForceAttemptHTTP2: true, MaxIdleConns: 64, IdleConnTimeout: time.Minute,
		TLSHandshakeTimeout: dialWait, MaxResponseHeaderBytes: maxOpening,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return p.DialPublic(ctx, address)
		},
	}
}
