package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testnet"
	"github.com/warren-sandbox/warren/proxy/egress/credential"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

const secret = "s3cr3t-0123456789"

var (
	must     = testenv.Must
	contains = testenv.Contains
	masked   = strings.Repeat("*", len(secret))
	public   = testnet.NewCA()
)

// rig is a session on loopback, where every name leads. The test is its guest.
type rig struct {
	t       *testing.T
	session *Session
	policy  atomic.Pointer[Policy]
	roots   *x509.CertPool
	// ask stands in for the person.
	ask func(context.Context, warren.Approval) error

	listener net.Listener
	// dialled has what each connection is to, by the guest's address.
	dialling sync.Mutex
	dialled  map[string]net.Addr

	mu     sync.Mutex
	events []string
}

func newRig(t *testing.T, config warren.ProxyConfig) *rig {
	stored, err := NewAuthority()
	must(t, err)
	authority, err := OpenAuthority(stored)
	must(t, err)
	r := &rig{t: t, roots: public.Pool.Clone(), dialled: map[string]net.Addr{}, listener: listen(t)}
	r.roots.AppendCertsFromPEM([]byte(authority.PEM()))
	dns, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	p := New(Config{
		Addresses: policy.Addresses{Opened: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}}, Roots: public.Pool, MaxConnections: 16,
		Authority: func() (*Authority, error) { return authority, nil },
		Lookup: func(context.Context, string) ([]netip.Addr, error) {
			return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
		},
	})
	r.session = p.Serve(r, diverted{r.listener, r}, dns, filepath.Join(t.TempDir(), "names"))
	t.Cleanup(func() {
		r.session.Close()
		p.Close()
	})
	r.set(config)
	return r
}

func (r *rig) set(config warren.ProxyConfig) {
	access, err := policy.NewAccess(config.AccessControl)
	noProxy, noProxyErr := policy.NewNoProxy(config.NoProxy)
	must(r.t, errors.Join(err, noProxyErr, credential.Check(&config)))
	r.policy.Store(&Policy{Access: access, NoProxy: noProxy, Approvals: config.Approvals, Credentials: credential.New(credential.Config{
		ProxyConfig: config, User: "ci", SandboxID: "box", Client: r.session.Client(),
		Secret: func(string) (string, []string, error) { return secret, []string{"*.test"}, nil },
		Sign:   func(url string, _ []byte) (string, error) { return "signed for " + url, nil },
	})})
	r.session.Review()
}

func (r *rig) Policy(context.Context) (*Policy, error) { return r.policy.Load(), nil }

func (r *rig) Ask(ctx context.Context, a warren.Approval, _ string) (warren.ApprovalScope, error) {
	return warren.Once, r.ask(ctx, a)
}

func (r *rig) Stands(granted warren.ApprovalScope, _ policy.Target) bool { return granted != "" }

func (r *rig) Record(e warren.Event) {
	if text := fmt.Sprintf("%+v", e); strings.Contains(text, secret) {
		r.t.Error("an event has the secret:", text)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, strings.TrimSpace(e.Type+" "+e.Rule))
}

func (r *rig) count(event string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(r.events), func(e string) bool { return e != event }))
}

// diverted does what the rule in a guest's namespace does.
type diverted struct {
	net.Listener
	r *rig
}

type divertedConn struct {
	*net.TCPConn
	to net.Addr
}

func (c divertedConn) LocalAddr() net.Addr { return c.to }

func (c divertedConn) Socket() *net.TCPConn { return c.TCPConn }

func (d diverted) Accept() (net.Conn, error) {
	conn, err := d.Listener.Accept()
	if err != nil {
		return nil, err
	}
	d.r.dialling.Lock()
	defer d.r.dialling.Unlock()
	return divertedConn{conn.(*net.TCPConn), d.r.dialled[conn.RemoteAddr().String()]}, nil
}

func (r *rig) dial(_ context.Context, _, address string) (net.Conn, error) {
	name, port, _ := net.SplitHostPort(address)
	addr, err := netip.ParseAddr(name)
	if err != nil {
		addr, _, err = r.session.names.Address(name)
	}
	if err != nil {
		return nil, err
	}
	r.dialling.Lock()
	defer r.dialling.Unlock()
	conn, err := net.Dial("tcp", r.listener.Addr().String())
	if err == nil {
		r.dialled[conn.LocalAddr().String()] = net.TCPAddrFromAddrPort(netip.MustParseAddrPort(addr.String() + ":" + port))
		r.t.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

func (r *rig) client(h2 bool) *http.Client {
	return &http.Client{Transport: &http.Transport{DialContext: r.dial, TLSClientConfig: &tls.Config{RootCAs: r.roots}, ForceAttemptHTTP2: h2}}
}

// fetch returns the status, the header, the body and the trailer, or the error.
func fetch(c *http.Client, method, url, body string, headers ...string) string {
	req, _ := http.NewRequest(method, url, strings.NewReader(body))
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := c.Do(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return fmt.Sprintf("%d %v <%s> %v %v", resp.StatusCode, resp.Header, data, resp.Trailer, err)
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func at(name string, l net.Listener) string {
	return fmt.Sprint(name, ":", l.Addr().(*net.TCPAddr).Port)
}

// web serves a handler as api.test, with a certificate from a CA or else with no TLS, and returns its URL.
func web(t *testing.T, ca *testnet.CA, handler http.HandlerFunc) string {
	listener, server, scheme := listen(t), &http.Server{Handler: handler, ErrorLog: silent}, "http://"
	if ca != nil {
		listener, scheme = tls.NewListener(listener, ca.Serving()), "https://"
	}
	go server.Serve(listener) //nolint:errcheck // It ends with the test.
	t.Cleanup(func() { _ = server.Close() })
	return scheme + at("api.test", listener)
}

func withToken() warren.ProxyConfig {
	return warren.ProxyConfig{Rules: []warren.ProxyRule{{Name: "api", MatchHosts: []string{"api.test"}, Headers: []warren.ProxyHeader{
		{Name: "X-Token", ProxyValue: warren.ProxyValue{Type: warren.WorkspaceSecret, Value: "{TOKEN}"}},
	}}}}
}
