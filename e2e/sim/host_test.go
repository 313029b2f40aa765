package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/internal/memnet"
	"github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/machine/machinetest"
	"github.com/warren-sandbox/warren/server"
)

const (
	apiPort     = 7700
	clusterPort = 7701
)

var smallest = warren.Shape{VCPUs: 1, MemBytes: 128 << 20, FSCapacityBytes: 64 << 20}

var errCrashed = errors.New("the node has crashed")

// host is one computer of the cluster, which runs a node.
type host struct {
	sim      *simulation
	name     string
	address  netip.Addr
	computer *machinetest.Computer
	// api calls its node. current does too, and fails where the answer may be stale.
	api, current *client.Client
	// cacheBytes is a setting for the node's next start.
	cacheBytes int64

	mu sync.Mutex
	// crashes numbers the data directory, since each crash leaves a new one.
	crashes int
	// process is the node's latest.
	process *process
}

// process is one run of a node.
type process struct {
	network  *memnet.Process
	machines *machinetest.Process
	cancel   context.CancelFunc
	// ended is closed once [server.Run] has returned.
	ended                chan struct{}
	crashed, pauseOnExit atomic.Bool
}

func (h *host) at(port uint16) string { return netip.AddrPortFrom(h.address, port).String() }

func (h *host) endpoint() string { return "http://" + h.at(apiPort) }

func (h *host) dir() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return filepath.Join(h.sim.dir, fmt.Sprint(h.name, "-", h.crashes))
}

func (h *host) latest() *process {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.process
}

// start starts the node, and doesn't wait for it. join is a token, or "".
func (h *host) start(join string) {
	s := h.sim
	ctx, cancel := context.WithCancel(context.Background())
	p := &process{network: s.network.NewProcess(h.address), machines: h.computer.NewProcess(), cancel: cancel, ended: make(chan struct{})}
	cfg := h.config(p)
	cfg.Cluster.Join = join
	listener, err := p.network.Listen("tcp", h.at(apiPort))
	if err != nil {
		s.failf("node %s can't listen: %v", h.name, err)
		cancel()
		return
	}
	cfg.Listener = listener
	h.mu.Lock()
	h.process = p
	h.mu.Unlock()
	s.journal.note("node %s starts", h.name)
	s.processes.Go(func() {
		defer close(p.ended)
		err := server.Run(ctx, cfg)
		if ctx.Err() == nil {
			s.failf("node %s ended by itself: %v", h.name, err)
		}
		p.network.Kill()
		p.machines.Kill()
		if p.crashed.Load() {
			_ = os.RemoveAll(cfg.Dir)
		}
	})
}

func (h *host) config(p *process) server.Config {
	s := h.sim
	atPoint := func(point string) error {
		if p.crashed.Load() {
			return errCrashed
		}
		err := s.atPoint(place{host: h, point: point})
		if p.crashed.Load() {
			return errCrashed
		}
		return err
	}
	return server.Config{
		Dir:      h.dir(),
		Endpoint: h.endpoint(),
		Version:  "sim",
		Log:      slog.New(slog.NewTextHandler(processLog{p, &s.journal}, nil)).With("at", h.name),
		Cluster: cluster.Config{
			Name:   h.name,
			Listen: h.at(clusterPort),
			System: cluster.System{
				Listen:    p.network.Listen,
				Dial:      p.network.Dial,
				SinceBoot: func() time.Duration { return time.Since(s.journal.began) },
			},
		},
		Node: node.Config{
			Assets:      s.assets,
			GuestBinary: s.guestBinary,
			Driver:      machinetest.Driver(),
			OpenHost:    p.machines.OpenHost,
			Faults:      atPoint,
			BootTimeout: time.Minute,
			CacheBytes:  h.cacheBytes,
			Capacity:    capacity.Config{MemoryOvercommit: 100, CPUOvercommit: 100},
		},
		Control: control.Config{Default: smallest},
		Hooks:   server.Hooks{PauseOnExit: p.pauseOnExit.Load},
	}
}

// processLog leaves out what a process logs after its crash.
type processLog struct {
	process *process
	journal *journal
}

func (l processLog) Write(p []byte) (int, error) {
	if l.process.crashed.Load() {
		return len(p), nil
	}
	return l.journal.Write(p)
}

// stop ends the node as a signal would, and waits for it. With pause, its host is shutting down.
func (h *host) stop(pause bool) {
	h.sim.journal.note("node %s is told to stop (pausing: %t)", h.name, pause)
	p := h.latest()
	p.pauseOnExit.Store(pause)
	p.cancel()
	select {
	case <-p.ended:
	case <-time.After(20 * time.Minute):
		h.sim.failf("node %s doesn't stop", h.name)
	}
}

// crash does to nodes what kill -9 would. A goroutine can't be killed, so each process is cut off from the network and
// from its machines, and left to end in its old directory. The next one gets a copy of that, from a moment when nothing ran.
func (s *simulation) crash(hosts ...*host) {
	s.whileStill(func() {
		moved := map[*host]string{}
		for _, h := range hosts {
			s.journal.note("node %s crashes", h.name)
			moved[h] = h.dir()
			h.mu.Lock()
			h.crashes++
			h.mu.Unlock()
			if err := copyTree(moved[h], h.dir()); err != nil {
				s.failf("copy the data directory: %v", err)
			}
		}
		for h, old := range moved {
			p := h.latest()
			p.crashed.Store(true)
			p.machines.Kill()
			h.computer.Relocate(old, h.dir())
			p.network.Kill()
			p.cancel()
		}
	})
}

// powerOff ends all the host's machines.
func (h *host) powerOff() {
	for _, vm := range h.computer.Running() {
		h.sim.kill(vm)
	}
}
