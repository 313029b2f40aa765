// Package pool keeps running clones of each blueprint at hand for creates to take.
//
// It is implementation, and no part of Warren's Go API.
package pool

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/reconcile"
)

const (
	// lookEvery is how often memory is looked at, while there is any pool.
	lookEvery = time.Second
	// afterFault is how long a pool waits when a clone has failed to start.
	afterFault = 30 * time.Second
	// afterTake is how long a pool that is still half full leaves the processors to the clone that it gave.
	afterTake = 2 * time.Second
	// headroom is the memory, and disk, that must be to spare before a pool grows, so that it
	// doesn't give up the clone that it has just made.
	headroom = 256 << 20
)

// Config is what pools are filled with.
type Config struct {
	Catalog *catalog.Catalog
	Ledger  *capacity.Ledger
	// Start returns a running clone of a snapshot.
	Start func(context.Context, catalog.Snapshot) (*reconcile.PendingVM, error)
	// Size is this node's share of a blueprint's pool.
	Size func(catalog.Snapshot) int
	// CloneBytes is the disk that one takes.
	CloneBytes func(snapshotID string) int64
	Log        *slog.Logger
}

// Pools holds every pool of a node.
type Pools struct {
	cfg    Config
	cancel context.CancelFunc
	done   chan struct{}
	// changed says that there may be new blueprints, and taken that a pool is short.
	changed, taken chan struct{}

	// These belong to the goroutine that fills the pools: the blueprints with a pool, and when each may next be tried.
	wanted []catalog.Snapshot
	retry  map[string]time.Time
	// So do these: the share of each owner's quota that the clones have, and when that was last brought up to date.
	holds   map[string]*catalog.Hold
	settled time.Time

	mu sync.Mutex
	// warm holds the clones, by snapshot. One that leaves it never comes back.
	warm map[string][]*reconcile.PendingVM
	// lastTaken has when one last left each.
	lastTaken map[string]time.Time
}

// Open starts filling the pools.
func Open(ctx context.Context, cfg Config) *Pools {
	p := &Pools{
		cfg: cfg, done: make(chan struct{}), changed: make(chan struct{}, 1), taken: make(chan struct{}, 1),
		holds: map[string]*catalog.Hold{},
		retry: map[string]time.Time{}, warm: map[string][]*reconcile.PendingVM{}, lastTaken: map[string]time.Time{},
	}
	ctx, p.cancel = context.WithCancel(context.WithoutCancel(ctx))
	p.Changed()
	cfg.Ledger.OnDiskFull(p.giveUp)
	go p.keep(ctx)
	return p
}

// Close ends the clones.
func (p *Pools) Close() {
	p.cancel()
	<-p.done
}

// Changed says that a blueprint may have been published or withdrawn.
func (p *Pools) Changed() { signal(p.changed) }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Take returns a clone that is now the caller's alone, or nil.
func (p *Pools) Take(snapshotID string) *reconcile.PendingVM {
	p.mu.Lock()
	defer p.mu.Unlock()
	clones := p.warm[snapshotID]
	if len(clones) == 0 {
		return nil
	}
	p.warm[snapshotID], p.lastTaken[snapshotID] = clones[1:], time.Now()
	signal(p.taken)
	return clones[0]
}

// giveUp ends any one clone, if all of them together would free that much disk.
func (p *Pools) giveUp(short int64) bool {
	p.mu.Lock()
	ids := slices.Collect(maps.Keys(p.warm))
	for id, clones := range p.warm {
		short -= int64(len(clones)) * p.cfg.CloneBytes(id)
	}
	p.mu.Unlock()
	if short > 0 {
		return false
	}
	for _, id := range ids {
		if s := p.Take(id); s != nil {
			s.Discard()
			return true
		}
	}
	return false
}

// Warm counts the clones of a snapshot.
func (p *Pools) Warm(snapshotID string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.warm[snapshotID])
}

// Sizes counts the clones of every snapshot.
func (p *Pools) Sizes() map[string]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	sizes := map[string]int{}
	for id, clones := range p.warm {
		sizes[id] = len(clones)
	}
	return sizes
}

func (p *Pools) keep(ctx context.Context) {
	defer close(p.done)
	for ctx.Err() == nil {
		var look <-chan time.Time
		p.shed()
		// Between looks, a clone that is taken and replaced needs no commit.
		if len(p.wanted) == 0 || time.Since(p.settled) >= lookEvery {
			p.settle(ctx)
		}
		switch {
		case p.grow(ctx):
			look = time.After(0)
		case len(p.wanted) > 0:
			look = time.After(lookEvery)
		}
		select {
		case <-p.changed:
			p.wanted = p.cfg.Catalog.Snapshots()
			clear(p.retry)
		case <-p.taken:
		case <-look:
		case <-ctx.Done():
		}
	}
	p.wanted = nil
	p.shed()
}

// shed ends the clones that have died, that nobody wants, or that the node has no room for.
func (p *Pools) shed() {
	sizes, known := map[string]int{}, p.wanted
	p.wanted = nil
	for _, s := range known {
		// Any new snapshot of its name can take a blueprint's tag.
		if now, _ := p.cfg.Catalog.Snapshot(s.ID); now.Published() && now.Blueprint.Pool > 0 {
			now.Blueprint.Pool = p.cfg.Size(now)
			p.wanted, sizes[s.ID] = append(p.wanted, now), now.Blueprint.Pool
		}
	}
	for s := p.surplus(sizes); s != nil; s = p.surplus(sizes) {
		s.Discard()
	}
}

// surplus takes out one clone that should go. Under pressure it is from the largest pool.
func (p *Pools) surplus(sizes map[string]int) *reconcile.PendingVM {
	p.mu.Lock()
	defer p.mu.Unlock()
	remove := func(id string, i int) *reconcile.PendingVM {
		s := p.warm[id][i]
		p.warm[id] = slices.Delete(p.warm[id], i, i+1)
		return s
	}
	largest := ""
	for id, clones := range p.warm {
		switch dead := slices.IndexFunc(clones, (*reconcile.PendingVM).Ended); {
		case dead >= 0:
			return remove(id, dead)
		case len(clones) > sizes[id]:
			return remove(id, 0)
		case len(clones) == 0:
			delete(p.warm, id)
			delete(p.lastTaken, id)
		case len(clones) > len(p.warm[largest]):
			largest = id
		}
	}
	if largest == "" || p.cfg.Ledger.Slack(p.total(warren.Shape{}), 0, 0) {
		return nil
	}
	p.cfg.Log.Info("a warm pool gives way to the node's sandboxes", "snapshot", largest)
	return remove(largest, 0)
}

// total adds every clone to a shape.
func (p *Pools) total(sum warren.Shape) warren.Shape {
	for _, clones := range p.warm {
		for _, s := range clones {
			sum.VCPUs, sum.MemBytes = sum.VCPUs+s.Sandbox.VCPUs, sum.MemBytes+s.Sandbox.MemBytes
		}
	}
	return sum
}

// grow starts one clone for the smallest pool that is short and that its owner's quota has room for, and reports whether it tried.
func (p *Pools) grow(ctx context.Context) bool {
	p.mu.Lock()
	short := slices.DeleteFunc(slices.Clone(p.wanted), func(s catalog.Snapshot) bool {
		canWait := 2*len(p.warm[s.ID]) >= s.Blueprint.Pool && time.Since(p.lastTaken[s.ID]) < afterTake
		if len(p.warm[s.ID]) >= s.Blueprint.Pool || canWait || time.Now().Before(p.retry[s.ID]) {
			return true
		}
		return !p.cfg.Ledger.Slack(p.total(s.MemoryShape()), headroom, headroom+p.cfg.CloneBytes(s.ID))
	})
	slices.SortFunc(short, func(a, b catalog.Snapshot) int { return len(p.warm[a.ID]) - len(p.warm[b.ID]) })
	p.mu.Unlock()
	next := slices.IndexFunc(short, func(s catalog.Snapshot) bool { return p.reserve(ctx, s) })
	if next < 0 {
		return false
	}
	snapshot, id := short[next], short[next].ID
	s, err := p.cfg.Start(ctx, snapshot)
	if err != nil {
		p.retry[id] = time.Now().Add(afterFault)
		if ctx.Err() == nil {
			p.cfg.Log.Warn("fill a warm pool", "snapshot", id, "error", err)
		}
		return true
	}
	// It goes once through all that a create will ask of it, which is quicker the second time.
	boot.WarmUp(ctx, s.Agent(), snapshot.RunConfig)
	renamed := s.Sandbox
	renamed.Name = "warm-" + renamed.ID[:8]
	if s.Assign(ctx, renamed) == nil {
		boot.WarmUp(ctx, s.Agent(), snapshot.RunConfig)
	}
	// From here on it must never be the reason that a sandbox is refused.
	p.cfg.Ledger.Release(s.Sandbox.ID)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warm[id] = append(p.warm[id], s)
	return true
}
