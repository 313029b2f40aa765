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
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/proxy/egress"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
	"github.com/warren-sandbox/warren/proxy/ingress"
	"github.com/warren-sandbox/warren/sandbox"
	"github.com/warren-sandbox/warren/server"
)

const (
	proxyProcess = "warren-bench-proxy"
	backendName  = "backend.test"
	login        = "Bearer a-secret-for-the-benchmark"
)

// proxyOrder is what the proxy process is to do. Its one sandbox has no machine: connections to Egress stand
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
	if err := serveOrder(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// serveOrder reads an order from stdin, answers on stdout, and serves until stdin ends.
func serveOrder() error {
	var order proxyOrder
	if err := json.NewDecoder(os.Stdin).Decode(&order); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	return order.serve(ctx)
}

// noMachines is all that the control plane asks of a node that has no default image.
type noMachines struct{ control.Node }

func (noMachines) Fits(warren.Shape) error { return nil }
func (noMachines) Collect()                {}

func (noMachines) LoadImage(context.Context, node.ImageSource, func(string)) (images.Image, func(), error) {
	return images.Image{}, nil, errors.New("it runs no machines")
}

// serve runs a node that has no machines, until ctx ends.
func (o proxyOrder) serve(ctx context.Context) error {
	listener, err := net.Listen("tcp", o.Service)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(o.CA)
	services := &hostBackend{address: o.Backend.String()}
	cfg := server.Config{
		Dir:      o.Dir,
		Listener: listener,
		Endpoint: "http://" + o.Service,
		Log:      slog.New(slog.DiscardHandler),
		Cluster:  cluster.Config{Name: "bench"},
		EgressPolicy: outbound.Config{EventBytes: 256 << 20, Egress: egress.Config{
			Addresses:      policy.Addresses{Opened: []netip.Prefix{netip.PrefixFrom(o.Backend.Addr(), 32)}},
			Roots:          roots,
			MaxConnections: 1024,
			Lookup:         func(context.Context, string) ([]netip.Addr, error) { return []netip.Addr{o.Backend.Addr()}, nil },
		}},
		Control: control.Config{Node: noMachines{}, Default: warren.Shape{VCPUs: 1, MemBytes: 1 << 30, FSCapacityBytes: 1 << 30}},
		API:     api.Config{Ingress: services},
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var prepareErr error
	cfg.OnStarted = func(parts server.Parts) {
		services.Gate = parts.Control.Ingress
		prepareErr = o.prepare(ctx, parts)
		if prepareErr != nil {
			stop()
		}
	}
	err = server.Run(ctx, cfg)
	return errors.Join(prepareErr, err)
}

// prepare gives the node its sandbox, and then answers the order.
func (o proxyOrder) prepare(ctx context.Context, parts server.Parts) error {
	sb, err := o.addSandbox(ctx, parts.Cluster.Catalog, parts.EgressPolicy)
	if err != nil {
		return err
	}
	key, err := parts.Control.Keys.Create(ctx, control.Caller{Role: warren.RoleAdmin}, sb.CreatedBy, warren.RoleMember, false)
	if err != nil {
		return err
	}
	owner := control.Caller{User: key.User, KeyID: key.ID}
	token, _, err := parts.Control.URLs.ServiceToken(ctx, owner, sb.ID, control.NewServiceToken{Port: 80})
	if err != nil {
		return err
	}
	if err := o.serveEgress(parts.EgressPolicy, sb.ID); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(proxyReady{Site: sb.ID + "--80.localhost", Token: token})
}

func (o proxyOrder) addSandbox(ctx context.Context, cat *catalog.Catalog, g *outbound.EgressPolicy) (sandbox.Record, error) {
	config := &warren.ProxyConfig{AccessControl: warren.AccessControl{AllowList: []string{backendName}}}
	if o.CA != nil {
		config.Rules = []warren.ProxyRule{{Name: "login", MatchHosts: []string{backendName}, Headers: []warren.ProxyHeader{
			{Name: "Authorization", ProxyValue: warren.ProxyValue{Type: warren.WorkspaceSecret, Value: "{LOGIN}"}},
		}}}
	}
	spec := sandbox.Spec{Name: "bench", SnapshotID: uuid.NewString(), ProxyConfig: config}
	sb := sandbox.New(uuid.NewString(), spec, cat.Self(), "bench", time.Now().UTC())
	sb.State = sandbox.StateRunning
	secret := warren.Secret{Name: "LOGIN", Hosts: []string{backendName}, CreatedBy: sb.CreatedBy}
	if err := g.Vault.PutSecret(ctx, secret, login); err != nil {
		return sb, err
	}
	snapshot := catalog.Snapshot{Snapshot: warren.Snapshot{ID: sb.SnapshotID, Name: "bench", Status: warren.SnapshotReady}}
	if err := cat.CreateSnapshot(ctx, snapshot); err != nil {
		return sb, err
	}
	return sb, cat.CreateSandbox(ctx, sb)
}

func (o proxyOrder) serveEgress(g *outbound.EgressPolicy, id string) error {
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

// hostBackend leads every service URL to a server on the host.
type hostBackend struct {
	ingress.Gate
	address string
}

func (b *hostBackend) DialService(ctx context.Context, _ ingress.Site) (net.Conn, error) {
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
