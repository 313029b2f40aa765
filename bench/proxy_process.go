package bench

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/google/uuid"
	"github.com/miekg/dns"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/control/gate"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/proxy/egress"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
	"github.com/warren-sandbox/warren/proxy/ingress"
)

const (
	proxyProcess = "warren-bench-proxy"
	backendName  = "backend.test"
	login        = "Bearer a-secret-for-the-benchmark"
)

// proxyOrder is what that process is to do. Its one sandbox has no machine: connections to Egress stand
// for the guest's to the backend, and the backend also stands for a server in the guest.
type proxyOrder struct {
	Dir             string
	Service, Egress string
	Backend         netip.AddrPort
	// CA verifies the backend, if it is to get credentials.
	CA []byte
}

// proxyReady is its answer.
type proxyReady struct{ Site, Token string }

// Serve returns at once unless a benchmark started this process as its proxy, and otherwise never. Call it first in main.
func Serve() {
	if os.Args[0] != proxyProcess {
		return
	}
	var order proxyOrder
	err := json.NewDecoder(os.Stdin).Decode(&order)
	if err == nil {
		err = order.serve(context.Background())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

// noMachines is all that the control plane asks of a node that has no default image.
type noMachines struct{ control.Node }

func (noMachines) Fits(warren.Shape) error { return nil }
func (noMachines) Collect()                {}

func (noMachines) LoadImage(context.Context, node.ImageSource, func(string)) (images.Image, func(), error) {
	return images.Image{}, nil, errors.New("it runs no machines")
}

// serve starts a node's catalog, audit log, API and proxies.
func (o proxyOrder) serve(ctx context.Context) error {
	log, shape := slog.New(slog.DiscardHandler), warren.Shape{VCPUs: 1, MemBytes: 1 << 30, FSCapacityBytes: 1 << 30}
	members, err := cluster.Open(ctx, cluster.Config{Dir: o.Dir, Name: "bench", Log: log})
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(o.CA)
	g, err := gate.Open(gate.Config{Catalog: members.Catalog, Lease: members, Dir: o.Dir, EventBytes: 256 << 20, Log: log, Egress: egress.Config{
		Addresses: policy.Addresses{Opened: []netip.Prefix{netip.PrefixFrom(o.Backend.Addr(), 32)}}, Roots: roots, MaxConnections: 1024,
		Lookup: func(context.Context, string) ([]netip.Addr, error) { return []netip.Addr{o.Backend.Addr()}, nil },
	}})
	if err != nil {
		return err
	}
	ops, err := control.New(ctx, control.Config{Catalog: members.Catalog, Cluster: members, Gate: g, Node: noMachines{}, Dir: o.Dir, Default: shape, Log: log})
	if err != nil {
		return err
	}
	sb, err := o.addSandbox(ctx, members.Catalog, g)
	if err != nil {
		return err
	}
	key, err := ops.CreateKey(ctx, control.Caller{Role: warren.RoleAdmin}, sb.CreatedBy, warren.RoleMember, false)
	if err != nil {
		return err
	}
	token, _, err := ops.ServiceToken(ctx, control.Caller{User: key.User, KeyID: key.ID}, sb.ID, control.NewServiceToken{Port: 80})
	if err := errors.Join(err, o.serveEgress(g, sb.ID)); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", o.Service)
	if err != nil {
		return err
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: api.New(api.Config{
		Control: ops, Closing: ctx, Log: log, Services: hostBackend{ops, o.Backend.String()},
	})}
	go server.Serve(listener) //nolint:errcheck // It ends with the process.
	return json.NewEncoder(os.Stdout).Encode(proxyReady{sb.ID + "--80.localhost", token})
}

func (o proxyOrder) addSandbox(ctx context.Context, cat *catalog.Catalog, g *gate.Gate) (catalog.Sandbox, error) {
	config := &warren.ProxyConfig{AccessControl: warren.AccessControl{AllowList: []string{backendName}}}
	if o.CA != nil {
		config.Rules = []warren.ProxyRule{{Name: "login", MatchHosts: []string{backendName}, Headers: []warren.ProxyHeader{
			{Name: "Authorization", ProxyValue: warren.ProxyValue{Type: warren.WorkspaceSecret, Value: "{LOGIN}"}},
		}}}
	}
	sb := catalog.Sandbox{Epoch: 1, Sandbox: warren.Sandbox{
		ID: uuid.NewString(), Name: "bench", Status: warren.SandboxReady, SnapshotID: uuid.NewString(), Node: cat.Node(), CreatedBy: "bench", ProxyConfig: config,
	}}
	return sb, errors.Join(
		g.Vault.PutSecret(ctx, warren.Secret{Name: "LOGIN", Hosts: []string{backendName}, CreatedBy: sb.CreatedBy}, login),
		cat.CreateSnapshot(ctx, catalog.Snapshot{Snapshot: warren.Snapshot{ID: sb.SnapshotID, Name: "bench", Status: warren.SnapshotReady}}),
		cat.CreateSandbox(ctx, sb),
	)
}

func (o proxyOrder) serveEgress(g *gate.Gate, id string) error {
	listener, err := net.Listen("tcp", o.Egress)
	if err != nil {
		return err
	}
	resolver, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	to := &net.TCPAddr{Port: int(o.Backend.Port())}
	g.Connect(id, network.Sockets{TCP: diverted{listener, to}, DNS: resolver}, filepath.Join(o.Dir, "names"), false)
	answer, err := dns.Exchange(new(dns.Msg).SetQuestion(backendName+".", dns.TypeA), resolver.LocalAddr().String())
	if err != nil || len(answer.Answer) == 0 {
		return errors.Join(errors.New("the proxy gave the backend no address"), err)
	}
	to.IP = answer.Answer[0].(*dns.A).A
	return nil
}

type hostBackend struct {
	ingress.Gate
	address string
}

func (b hostBackend) DialService(ctx context.Context, _ ingress.Site) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", b.address)
}

// diverted does what the rule in a guest's namespace does.
type diverted struct {
	net.Listener
	to net.Addr
}

type divertedConn struct {
	*net.TCPConn
	to net.Addr
}

func (c divertedConn) LocalAddr() net.Addr { return c.to }

// Socket lets the proxy splice it, as it does a guest's.
func (c divertedConn) Socket() *net.TCPConn { return c.TCPConn }

func (d diverted) Accept() (net.Conn, error) {
	conn, err := d.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return divertedConn{conn.(*net.TCPConn), d.to}, nil
}
