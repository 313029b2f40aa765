package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/warren-sandbox/warren"
)

// startOwnProxy starts the node's proxies in a process of their own, as the others have.
func startOwnProxy(ctx context.Context, r *rig, b *backend, ca []byte) (o proxyOrder, ready proxyReady, stop func(), err error) {
	program, err := filepath.Abs(filepath.Join(r.Bin, "warren-bench"))
	if err != nil {
		return o, ready, nil, err
	}
	if _, err := os.Stat(program); err != nil {
		return o, ready, nil, skipped("the node's proxies run in warren-bench, which is not in " + r.Bin)
	}
	o = proxyOrder{Backend: b.address, CA: ca, Service: freeAddress(), Egress: freeAddress()}
	if o.Dir, err = os.MkdirTemp(r.Dir, "proxy-"); err != nil {
		return o, ready, nil, err
	}
	cmd := exec.CommandContext(ctx, program)
	cmd.Args[0] = proxyProcess
	var stderr strings.Builder
	cmd.Stderr = &stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return o, ready, nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return o, ready, nil, err
	}
	if err := cmd.Start(); err != nil {
		return o, ready, nil, err
	}
	stop = func() {
		_ = in.Close()
		_ = cmd.Wait()
	}
	err = json.NewEncoder(in).Encode(o)
	if err == nil {
		err = json.NewDecoder(out).Decode(&ready)
	}
	if err != nil {
		stop()
		return o, ready, nil, fmt.Errorf("start the node's proxies: %w: %s", err, &stderr)
	}
	return o, ready, stop, nil
}

func measureService(ctx context.Context, r *rig, m *Measure) error {
	b, err := startBackend(false, "")
	if err != nil {
		return err
	}
	defer b.close()
	address := freeAddress()
	_, port, _ := net.SplitHostPort(address)
	config := fmt.Sprintf("{\n admin off\n auto_https off\n}\nhttp://:%s {\n bind 127.0.0.1\n reverse_proxy %s\n}\n", port, b.address)
	caddy, err := startOther(ctx, r, address, config, "version", "caddy", "run", "--adapter", "caddyfile", "--config", "config")
	if err != nil {
		return err
	}
	defer caddy.stop()
	order, ready, stop, err := startOwnProxy(ctx, r, b, nil)
	if err != nil {
		return err
	}
	defer stop()
	load := requests{url: "http://" + ready.Site + "/", header: http.Header{warren.ServiceTokenHeader: {ready.Token}}}
	rates, err := inTurn(r.Rounds, load.at(ctx, order.Service), load.at(ctx, address))
	if err != nil {
		return err
	}
	own := m.values("A service URL, with its token", perSecond, rates[0]...)
	theirs := m.values(caddy.version, perSecond, rates[1]...)
	m.atLeast("A service URL against Caddy", own/theirs, 1, ratio)
	return nil
}

func measureInjection(ctx context.Context, r *rig, m *Measure) error {
	b, err := startBackend(true, login)
	if err != nil {
		return err
	}
	defer b.close()
	address := freeAddress()
	host, port, _ := net.SplitHostPort(address)
	mitm, err := startOther(ctx, r, address, string(b.ca), "--version", "mitmdump",
		"--quiet", "--listen-host", host, "--listen-port", port,
		"--mode", "reverse:https://"+b.address.String(), "--modify-headers", "/~q/Authorization/"+login,
		"--set", "confdir=.", "--set", "ssl_verify_upstream_trusted_ca=config")
	if err != nil {
		return err
	}
	defer mitm.stop()
	order, _, stop, err := startOwnProxy(ctx, r, b, b.ca)
	if err != nil {
		return err
	}
	defer stop()
	load := requests{url: b.url()}
	rates, err := inTurn(r.Rounds, load.at(ctx, order.Egress), load.at(ctx, address))
	if err != nil {
		return err
	}
	own := m.values("Credential injection over TLS", perSecond, rates[0]...)
	theirs := m.values(mitm.version, perSecond, rates[1]...)
	m.atLeast("Injection against mitmproxy", own/theirs, 10, ratio)
	return nil
}

func measurePassThrough(ctx context.Context, r *rig, m *Measure) error {
	b, err := startSource()
	if err != nil {
		return err
	}
	defer b.close()
	address := freeAddress()
	config := fmt.Sprintf("defaults\n mode tcp\n option splice-auto\n timeout connect 1m\n timeout client 1m\n timeout server 1m\n"+
		"listen pass\n bind %s\n server backend %s\n", address, b.address)
	haproxy, err := startOther(ctx, r, address, config, "-v", "haproxy", "-db", "-f", "config")
	if err != nil {
		return err
	}
	defer haproxy.stop()
	order, _, stop, err := startOwnProxy(ctx, r, b, nil)
	if err != nil {
		return err
	}
	defer stop()
	for _, way := range []string{download, upload} {
		rates, err := inTurn(r.Rounds, streaming(ctx, order.Egress, way), streaming(ctx, address, way))
		if err != nil {
			return err
		}
		const unit = "MiB a second"
		own := m.values("Pass-through, "+way, unit, rates[0]...)
		theirs := m.values(haproxy.version+", "+way, unit, rates[1]...)
		m.atLeast("Pass-through against HAProxy, "+way, own/theirs, 0.9, ratio)
	}
	return nil
}
