package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/osthread"
)

// measureDownload has a sandbox read a stream through the node's proxy, and a plain VM straight from the other end of its tap.
func measureDownload(ctx context.Context, r *rig, m *Measure) (err error) {
	node, k, err := withPlainKit(ctx, r)
	if err != nil {
		return err
	}
	defer k.close()
	source, err := startSource()
	if err != nil {
		return err
	}
	defer source.close()
	shut, err := openToBackend(ctx, r, node)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, shut()) }()

	return withPair(ctx, r, node, k, func(p pair) error {
		var direct net.Listener
		err := p.vm.inside(func() (err error) {
			direct, err = net.Listen("tcp", wire.HostIP+":80")
			return err
		})
		if err != nil {
			return err
		}
		defer direct.Close()
		go serveSource(direct)
		fetch := func(w workplace, host string, port uint16) func() (worked, error) {
			return func() (worked, error) { return w.work(ctx, fmt.Sprint(loadCommand, "fetch ", host, " ", port)) }
		}
		samples, err := inTurn(r.Rounds, fetch(p.sandbox, backendName, source.address.Port()), fetch(p.plain, wire.HostIP, 80))
		if err != nil {
			return err
		}
		own := m.rates("A download through the proxy", "MiB a second", samples[0])
		plain := m.rates("A download on a plain VM's tap", "MiB a second", samples[1])
		m.atLeast("A download through the proxy against a tap", own/plain, 0.8, ratio)
		return nil
	})
}

// openToBackend restarts the node so that its sandboxes reach loopback by the backend's name, until shut.
func openToBackend(ctx context.Context, r *rig, node *nodeproc.Node) (shut func() error, _ error) {
	hosts := filepath.Join(r.Dir, "hosts")
	if err := os.WriteFile(hosts, []byte("127.0.0.1 localhost "+backendName+"\n"), 0o644); err != nil {
		return nil, err
	}
	args := slices.Clone(node.Args)
	node.Inside = func(start func() error) error {
		return osthread.Disposable(func() error {
			if err := replaceHosts(hosts); err != nil {
				return fmt.Errorf("give the node its own /etc/hosts: %w", err)
			}
			return start()
		})
	}
	shut = func() error {
		node.Signal(syscall.SIGTERM)
		node.Args, node.Inside = args, nil
		return node.Start(context.WithoutCancel(ctx))
	}
	if err := node.Restart(ctx, "--no-egress=false", "--egress-proxy=none", "--egress-allow-private", "127.0.0.1/32"); err != nil {
		return nil, err
	}
	return shut, node.AwaitReady(ctx)
}

// replaceHosts does so for the calling thread alone, and for the processes that it starts.
func replaceHosts(path string) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	return unix.Mount(path, "/etc/hosts", "", unix.MS_BIND, "")
}
