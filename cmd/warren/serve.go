package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	stdlog "log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/control/gate"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/node/vmm"
)

// drainWait is how long requests in flight get once the node is told to end.
const drainWait = 10 * time.Second

const catalogDir = "catalog"

func (f *serveFlags) serve(cmd *cobra.Command) (err error) {
	ctx, log, cfg := cmd.Context(), newLog(cmd), f.node
	cfg.Log = log
	// The HTTP library prints there whatever a server sends out of turn, which can be a secret.
	stdlog.SetOutput(io.Discard)
	if cfg.Assets, err = assets.Load(f.assetsDir); err != nil {
		return err
	}
	listener, endpoint, err := f.openListener()
	if err != nil {
		return err
	}
	defer listener.Close()
	loopback := listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	if !loopback && f.tlsCert == "" {
		if err := f.checkPlainHTTP(log); err != nil {
			return err
		}
	}
	if cfg.Driver, err = pickDriver(ctx, f.vmm, loopback, cfg.Assets, log); err != nil {
		return err
	}
	if cfg.Dir, err = makeDataDir(cfg.Dir); err != nil {
		return fmt.Errorf("--data-dir: %w", err)
	}

	// The catalog's lock keeps a second node out of the directory.
	if cfg.Catalog, err = catalog.Open(ctx, catalog.Config{Dir: filepath.Join(cfg.Dir, catalogDir), Node: f.name, Log: log}); err != nil {
		return err
	}
	defer cfg.Catalog.Close()
	if cfg.Login, err = control.Logins(cfg.Catalog, cfg.Dir); err != nil {
		return err
	}
	g, err := f.openGate(cfg, endpoint)
	if err != nil {
		return err
	}
	defer g.Close()
	cfg.Egress, cfg.Trust = g, g.Trust
	n, err := node.Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer n.Close()
	ops, err := control.New(ctx, control.Config{Catalog: cfg.Catalog, Node: n, Gate: g, Dir: cfg.Dir, Default: f.shape, Log: log})
	if err != nil {
		return err
	}
	defer ops.Close()

	withdraw, err := publishEndpoint(cfg.Dir, endpoint)
	defer withdraw()
	// The listener closes first, and the address is then anyone's.
	context.AfterFunc(ctx, withdraw)
	if err != nil {
		log.Warn("commands on this machine will need WARREN_ENDPOINT and WARREN_API_KEY", "error", err)
	}
	log.Info("listening", "url", endpoint, "node", cfg.Catalog.Node(), "vmm", cfg.Driver.Traits().Name, "version", version())
	go f.announce(cmd, ops, cfg.Dir, endpoint, log)
	err = serveHTTP(ctx, listener, api.New(api.Config{Control: ops, PublicURL: f.publicURL, ServiceDomain: f.serviceDomain, Version: version(), Closing: ctx, Log: log}), log)
	log.Info("shutting down; sandboxes keep running, and the next start adopts them")
	return err
}

func (f *serveFlags) openGate(n node.Config, endpoint string) (*gate.Gate, error) {
	cfg := f.egress.gate
	cfg.Catalog, cfg.Dir, cfg.Log, cfg.Origin = n.Catalog, n.Dir, n.Log, cmp.Or(strings.TrimRight(f.publicURL, "/"), endpoint)
	if cfg.Egress.Upstream != nil && !cfg.NoEgress {
		n.Log.Warn("sandboxes go out through an upstream proxy, which looks names up again, and so must itself refuse private addresses")
	}
	return gate.Open(cfg)
}

// openListener also returns the URL by which this machine reaches it.
func (f *serveFlags) openListener() (net.Listener, string, error) {
	listener, err := net.Listen("tcp", f.listen)
	if err != nil {
		return nil, "", fmt.Errorf("--listen: %w", err)
	}
	host, _, _ := net.SplitHostPort(f.listen)
	addr := listener.Addr().(*net.TCPAddr)
	if addr.IP.IsUnspecified() {
		host = "127.0.0.1"
	}
	host = net.JoinHostPort(host, strconv.Itoa(addr.Port))
	if f.tlsCert == "" {
		return listener, "http://" + host, nil
	}
	certificate, err := tls.LoadX509KeyPair(f.tlsCert, f.tlsKey)
	if err != nil {
		_ = listener.Close()
		return nil, "", fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	// A certificate is for the public name, and seldom for the address.
	return tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}}), cmp.Or(strings.TrimRight(f.publicURL, "/"), "https://"+host), nil
}

func pickDriver(ctx context.Context, name string, loopback bool, a *assets.Assets, log *slog.Logger) (vmm.Driver, error) {
	if name == autoDriver {
		driver, err := drivers.Open(ctx, drivers.CloudHypervisor, a)
		if err == nil {
			return driver, nil
		}
		if !loopback {
			return nil, fmt.Errorf("can't use Cloud Hypervisor: %w; QEMU is not a security boundary, so off loopback it takes --vmm qemu", err)
		}
		log.Warn("can't use Cloud Hypervisor, so falling back to QEMU", "reason", err)
		name = drivers.QEMU
	}
	driver, err := drivers.Open(ctx, name, a)
	if err == nil && !driver.Traits().Isolates {
		log.Warn("sandboxes run in QEMU's emulation, which is slow and is not a security boundary")
	}
	return driver, err
}

// makeDataDir returns the directory's real path, which scopes its uids and cgroups.
func makeDataDir(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err == nil {
		err = markIfNew(dir)
	}
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

func (f *serveFlags) announce(cmd *cobra.Command, ops *control.Control, dir, endpoint string, log *slog.Logger) {
	for ops.Ready() != nil {
		if vmm.Sleep(cmd.Context(), 100*time.Millisecond) != nil {
			return
		}
	}
	log.Info("ready")
	if !f.printEnv {
		return
	}
	key, err := os.ReadFile(filepath.Join(dir, control.AdminKeyFile))
	if err != nil {
		log.Error("read the admin key", "error", err)
		return
	}
	_, _ = fmt.Fprintf(cmd.OutOrStdout(), "\nexport LANGSMITH_ENDPOINT=%s\nexport LANGSMITH_API_KEY=%s\n\n", endpoint, strings.TrimSpace(string(key)))
}

// serveHTTP serves until ctx ends.
func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler, log *slog.Logger) error {
	// Shutdown doesn't wait for WebSockets, which need a moment to say goodbye.
	var inFlight atomic.Int64
	requests, cutOff := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cutOff(nil)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			inFlight.Add(1)
			defer inFlight.Add(-1)
			handler.ServeHTTP(w, r)
		}),
		BaseContext:       func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       5 * time.Minute,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	drain := func(limit time.Duration) {
		for deadline := time.Now().Add(limit); inFlight.Load() > 0 && time.Now().Before(deadline); {
			time.Sleep(10 * time.Millisecond)
		}
	}
	server.SetKeepAlivesEnabled(false)
	_ = listener.Close()
	drain(drainWait)
	// A create that is cut off removes its sandbox.
	cutOff(warren.Errorf(warren.ErrUnavailable, "the node is shutting down"))
	drain(drainWait)
	_ = server.Close()
	return nil
}
