// Package membership spreads hints by Serf's gossip: which nodes answer, what they
// have free, and what they have at hand. Nothing that must be agreed depends on them.
//
// It is implementation, and no part of Warren's Go API.
package membership

import (
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"sync"
	"time"

	"github.com/hashicorp/serf/serf"

	"github.com/warren-sandbox/warren/cluster/peer"
)

const (
	// lookEvery is how often a node looks for those that it has lost, and at its own hints.
	lookEvery = time.Second
	// joinsPerRound bounds the nodes that it looks for each time.
	joinsPerRound = 3
)

// Config is what gossip needs.
type Config struct {
	Network *peer.Network
	// Hints returns this node's.
	Hints func() Hints
	// Changed is called when a node comes or goes.
	Changed func()
}

// Gossip is one node's view of the others.
type Gossip struct {
	cfg     Config
	serf    *serf.Serf
	cancel  context.CancelFunc
	workers sync.WaitGroup
	wake    chan struct{}

	mu sync.RWMutex
	// alive has the hints of each node that answers.
	alive map[string]Hints
}

// New returns gossip that has not begun, and so knows no node.
func New(cfg Config) *Gossip {
	return &Gossip{cfg: cfg, alive: map[string]Hints{}, wake: make(chan struct{}, 1)}
}

// Start begins to gossip, once the network has started.
func (g *Gossip) Start() (err error) {
	events := make(chan serf.Event, 1024)
	quiet := log.New(io.Discard, "", 0)
	conf := serf.DefaultConfig()
	conf.NodeName = g.cfg.Network.Identity().Name
	conf.Tags = g.cfg.Hints().tags()
	conf.EventCh = events
	conf.Logger = quiet
	conf.LogOutput = nil
	conf.DisableCoordinates = true
	conf.EnableNameConflictResolution = false
	conf.BroadcastTimeout = lookEvery
	list := conf.MemberlistConfig
	list.Logger = quiet
	list.Transport = newTransport(g.cfg.Network)
	list.RequireNodeNames = true
	list.DisableTcpPings = true
	list.SuspicionMaxTimeoutMult = 2
	list.TCPTimeout = 3 * time.Second
	if g.serf, err = serf.Create(conf); err != nil {
		return fmt.Errorf("start gossip: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	g.cancel = cancel
	g.workers.Go(func() { g.listen(ctx, events) })
	g.workers.Go(func() { g.every(ctx, nil, g.joinMissing) })
	g.workers.Go(func() { g.every(ctx, g.wake, g.publish) })
	return nil
}

// Close ends it. The others find that out as they would a crash.
func (g *Gossip) Close() {
	if g.serf != nil {
		_ = g.serf.Shutdown()
		g.cancel()
		g.workers.Wait()
	}
}

func (g *Gossip) every(ctx context.Context, wake <-chan struct{}, work func()) {
	for ctx.Err() == nil {
		work()
		select {
		case <-ctx.Done():
		case <-wake:
		case <-time.After(lookEvery):
		}
	}
}

func (g *Gossip) listen(ctx context.Context, events <-chan serf.Event) {
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-events:
			if e, ok := event.(serf.MemberEvent); ok {
				g.note(e.Members)
			}
		}
	}
}

func (g *Gossip) note(members []serf.Member) {
	for _, m := range members {
		hints := hintsOf(m.Tags)
		alive := m.Status == serf.StatusAlive
		g.mu.Lock()
		old, was := g.alive[m.Name]
		if alive {
			g.alive[m.Name] = hints
		} else {
			delete(g.alive, m.Name)
		}
		g.mu.Unlock()
		if was && !alive {
			// Whatever waits on it would otherwise wait for TCP to give up.
			g.cfg.Network.Drop(m.Name)
		}
		if was != alive || old.Stage != hints.Stage {
			g.cfg.Changed()
		}
	}
}

// joinMissing joins nodes of the roster that gossip doesn't have, which also heals a partition.
func (g *Gossip) joinMissing() {
	var missing []string
	for name, m := range g.cfg.Network.Roster().Members {
		_, alive := g.Of(name)
		if !alive && !m.Removed && name != g.cfg.Network.Identity().Name {
			missing = append(missing, name)
		}
	}
	// Serf takes one join at a time.
	for _, name := range missing[:min(len(missing), joinsPerRound)] {
		_, _ = g.serf.Join([]string{name + "/" + anyAddress.String()}, true)
	}
}

func (g *Gossip) publish() {
	if tags := g.cfg.Hints().tags(); !maps.Equal(tags, g.serf.LocalMember().Tags) {
		// It fails only by not knowing in time whether the news has spread.
		_ = g.serf.SetTags(tags)
	}
}

// Publish spreads this node's hints without waiting for the next look at them.
func (g *Gossip) Publish() {
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

// Of returns a node's hints, if it answers.
func (g *Gossip) Of(name string) (Hints, bool) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	hints, alive := g.alive[name]
	return hints, alive
}

// LowOnReserve names the nodes that answer, and whose hints say so.
func (g *Gossip) LowOnReserve() (names []string) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for name, hints := range g.alive {
		if hints.LowOnReserve {
			names = append(names, name)
		}
	}
	return names
}
