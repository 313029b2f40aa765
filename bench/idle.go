package bench

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/node/vmm"
)

// quietFor is how long the node's wake-ups are counted.
const quietFor = 10 * time.Second

// footprint is what the host and the node use at rest.
type footprint struct {
	host, cache, node int64
	wakeUps           float64
}

func measureFootprint(ctx context.Context, node *nodeproc.Node) (f footprint, err error) {
	switches := func() (count int64) {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", node.PID()))
		for _, path := range threads {
			count += readFields(path).number("voluntary_ctxt_switches")
		}
		return count
	}
	syscall.Sync()
	if err := vmm.Sleep(ctx, quietFor/2); err != nil {
		return f, err
	}
	before := switches()
	err = vmm.Sleep(ctx, quietFor)
	f.wakeUps = float64(switches()-before) / quietFor.Seconds()
	memory := readFields("/proc/meminfo")
	// Files' pages can be dropped, but not those of shared memory.
	f.cache = memory.bytes("Cached") + memory.bytes("Buffers") - memory.bytes("Shmem")
	f.host = memory.bytes("MemTotal") - memory.bytes("MemFree") - f.cache
	f.node = readFields(fmt.Sprintf("/proc/%d/status", node.PID())).bytes("RssAnon")
	return f, err
}

func measureIdle(ctx context.Context, r *rig, m *Measure) error {
	node, err := r.node(ctx)
	if err != nil {
		return err
	}
	// A new process has none of the memory that earlier measures made the last one take.
	if err := node.Restart(ctx); err != nil {
		return err
	}
	if err := node.AwaitReady(ctx); err != nil {
		return err
	}
	c := node.Admin
	creates := func(count int) ([]time.Duration, error) {
		times, err := inTurn(count, creating(ctx, c, client.SandboxSpec{}, nil))
		return slices.Concat(times...), err
	}
	alone, err := creates(2 * r.Rounds)
	if err != nil {
		return err
	}
	empty, err := measureFootprint(ctx, node)
	if err != nil {
		return err
	}
	for range r.Idle {
		if _, err := create(ctx, c, client.SandboxSpec{IdleTTLSeconds: new(3600)}); err != nil {
			return err
		}
	}
	full, err := measureFootprint(ctx, node)
	if err != nil {
		return err
	}
	crowded, err := creates(4 * r.Rounds)
	if err != nil {
		return err
	}
	if err := r.clear(); err != nil {
		return err
	}
	// The two sides can't take turns, so the baseline is taken both before and after.
	after, err := creates(2 * r.Rounds)
	if err != nil {
		return err
	}
	among := fmt.Sprintf("with %d idle", r.Idle)
	withIdle := m.times("Create "+among, crowded...)
	withNone := m.times("Create with none", append(alone, after...)...)
	m.atMost("A create "+among+" against one with none", withIdle/withNone, 1.3, ratio)

	each := func(before, after int64) float64 { return inMiB(after-before) / float64(r.Idle) }
	// A node can shrink meanwhile, as it gives back what its start took. That is no credit to the sandboxes.
	host := m.values("Host memory for each idle sandbox", mib, each(empty.host, full.host+max(empty.node-full.node, 0)))
	m.values("Page cache for each, besides", mib, each(empty.cache, full.cache))
	if r.usesKVM() && r.Idle >= 20 {
		m.atMost("Host memory for each idle sandbox", host, 8, mib)
	}
	own := m.values("The node's own memory for each", mib, each(empty.node, full.node))
	added := full.wakeUps - empty.wakeUps
	m.values("The node's wake-ups "+among, "a second", full.wakeUps)
	m.values("The node's wake-ups with none", "a second", empty.wakeUps)
	// With fewer, what the node does by itself hides what it does for each.
	if r.Idle >= 100 {
		m.atMost("The node's own memory for each", own, 0.5, mib)
		m.atMost("The node's wake-ups for each", added/float64(r.Idle), 0.1, "a second")
	}
	return nil
}
