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
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren/api"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/control/gate"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/waypoint"
	"github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/node/vmm"
)

func (f *serveFlags) serve(cmd *cobra.Command) (err error) {
	ctx, log, cfg := cmd.Context(), f.node.Log, f.node
	// The HTTP library prints there whatever a server sends out of turn, which can be a secret.
	stdlog.SetOutput(io.Discard)
	systemd := &supervisor{log: log}
	alive, die := context.WithCancel(context.WithoutCancel(ctx))
	defer die()
	go systemd.feedWatchdog(alive)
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
	if cfg.Dir, err = makeDataDir(cfg.Dir); err != nil {
		return fmt.Errorf("--data-dir: %w", err)
	}
	cfg.Builds = drivers.Config{Assets: cfg.Assets, GuestBinary: cfg.GuestBinary, DataDir: cfg.Dir, BootTimeout: cfg.BootTimeout, Log: log}
	if cfg.Driver, err = pickDriver(ctx, f.vmm, loopback, cfg.Builds); err != nil {
		return err
	}
	traits := cfg.Driver.Traits()
	if cfg.RootDevice == vmm.RootPmem && traits.PmemFlaw != "" {
		log.Warn("--root-device pmem gives guests a device with a known flaw: " + traits.PmemFlaw)
	}

	// The catalog's lock keeps a second node out of the directory.
	members := f.cluster.config
	members.Dir, members.SealKey, members.Name, members.Log = cfg.Dir, filepath.Join(cfg.Dir, gate.SealKeyFile), f.name, log
	members.MinFreeDisk = cfg.Capacity.MinFreeDisk
	if cfg.Cluster, err = cluster.Open(ctx, members); err != nil {
		return err
	}
	defer cfg.Cluster.Close()
	cfg.Catalog = cfg.Cluster.Catalog
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		<-cfg.Cluster.Done()
		stop(cfg.Cluster.Err())
	}()

	relay, relayed := cfg.Cluster.Relay()
	door := openDoor(ctx, log, listener, relayed)
	defer func() {
		stop(nil)
		_ = door.close()
	}()
	publish := sync.OnceFunc(func() {
		withdraw, err := publishEndpoint(cfg.Dir, endpoint)
		// The listener closes first, and the address is then anyone's.
		door.beforeClosing(withdraw)
		if err != nil {
			log.Warn("commands on this machine will need WARREN_ENDPOINT and WARREN_API_KEY", "error", err)
		}
	})
	if err := awaitQuorum(ctx, cfg, door, func() { publish(); systemd.started("waiting for a quorum") }); err != nil {
		return err
	}
	ops, n, closeNode, err := f.openNode(ctx, cfg, endpoint)
	defer closeNode()
	if err != nil {
		return err
	}
	door.answerWith(api.New(api.Config{
		Control: ops, Relay: relay, KeepUp: cfg.Cluster.KeepUp, PublicURL: f.publicURL, ServiceDomain: f.serviceDomain, Version: version(), Closing: ctx, Log: log,
		TerminalDir: assets.TerminalDir(f.assetsDir), RequestRate: f.requestRate,
	}))
	publish()
	log.Info("listening", "url", endpoint, "node", cfg.Catalog.Node(),
		"vmm", traits.Name, "vmm_version", traits.Version, "root_device", cfg.RootDevice.On(traits), "version", version())
	systemd.probe.Store(new(n.Probe))
	systemd.started("listening at " + endpoint)
	go f.announce(cmd, ops, cfg.Dir, endpoint, log)
	err = door.close()
	if cmd.Context().Err() != nil && (f.pauseOnExit == pauseAlways || f.pauseOnExit == pauseAtShutdown && systemd.hostIsShuttingDown()) {
		log.Info("shutting down; sandboxes are being paused, and the next start resumes them")
		systemd.stopping("pausing the sandboxes")
		n.Suspend(alive)
	} else {
		log.Info("shutting down; sandboxes keep running, and the next start adopts them")
		systemd.stopping("leaving the sandboxes running")
	}
	return cmp.Or(err, cfg.Cluster.Err())
}

// openNode starts all that needs a catalog which has caught up. Its caller calls end even on error.
func (f *serveFlags) openNode(ctx context.Context, cfg node.Config, endpoint string) (_ *control.Control, _ *node.Node, end func(), err error) {
	var closers []func()
	end = func() {
		cfg.Catalog.GiveUp()
		for _, closer := range slices.Backward(closers) {
			closer()
		}
	}
	cfg.Faults = waypoint.FromEnvironment()
	if cfg.Login, err = control.Logins(cfg.Catalog, cfg.Dir); err != nil {
		return nil, nil, end, err
	}
	g, err := f.openGate(cfg, endpoint)
	if err != nil {
		return nil, nil, end, err
	}
	closers, cfg.Egress, cfg.Trust = append(closers, g.Close), g, g.Trust
	n, err := node.Open(ctx, cfg)
	if err != nil {
		return nil, nil, end, err
	}
	closers = append(closers, n.Close)
	facts := n.Facts()
	facts.Version, facts.Labels, facts.Replicas = version(), f.cluster.labels, f.cluster.replicas
	cfg.Cluster.Describe(ctx, facts, n.Hints)
	ops, err := control.New(ctx, control.Config{
		Catalog: cfg.Catalog, Cluster: cfg.Cluster, Node: n, Gate: g, Dir: cfg.Dir, Engine: assets.EnginePath(f.assetsDir), Default: f.shape, Log: cfg.Log,
		DefaultIdleTTL: f.idleTTL, DefaultDeleteAfter: f.deleteAfter, Faults: cfg.Faults,
	})
	if err != nil {
		return nil, nil, end, err
	}
	closers = append(closers, ops.Close)
	return ops, n, end, cfg.Cluster.Checked()
}

func (f *serveFlags) openGate(n node.Config, endpoint string) (*gate.Gate, error) {
	cfg := f.egress.gate
	cfg.Catalog, cfg.Lease, cfg.Dir, cfg.Log, cfg.Origin = n.Catalog, n.Cluster, n.Dir, n.Log, cmp.Or(strings.TrimRight(f.publicURL, "/"), endpoint)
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

func pickDriver(ctx context.Context, name string, loopback bool, builds drivers.Config) (vmm.Driver, error) {
	log := builds.Log
	if name == autoDriver {
		driver, err := drivers.Open(ctx, drivers.CloudHypervisor, builds)
		if err == nil {
			return driver, nil
		}
		if ctx.Err() != nil {
			return nil, err
		}
		if !loopback {
			return nil, fmt.Errorf("can't use Cloud Hypervisor: %w; QEMU is not a security boundary, so off loopback it takes --vmm qemu", err)
		}
		log.Warn("can't use Cloud Hypervisor, so falling back to QEMU", "reason", err)
		name = drivers.QEMU
	}
	driver, err := drivers.Open(ctx, name, builds)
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
	// A start takes several times the memory that an idle node needs, and Go would keep it for minutes.
	debug.FreeOSMemory()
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
