// Package cluster makes one service of many nodes. It opens the catalog, connects this
// node to the others, keeps its lease, and does the leader's duties when it leads.
// A node that has never had or made a join token opens no port, and none of that runs.
//
// It is implementation, and no part of Warren's Go API.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/internal/turn"
)

// What the data directory holds.
const (
	// CatalogDir is there once a node has started.
	CatalogDir = "catalog"
	peerDir    = "cluster"
	// generationFile has the generation of the catalog that the node's files were last checked against.
	generationFile = "generation"
)

// DefaultListen is where a node that is in a cluster listens for the others, unless it is told.
const DefaultListen = ":7701"

// Config has the operator's settings.
type Config struct {
	// Dir is the data directory, and SealKey the file that a joining node is handed.
	Dir, SealKey string
	// Name is as in [catalog.Config].
	Name string
	// Listen, if it is set, has even a lone node listen. Advertise is HOST or HOST:PORT.
	Listen, Advertise string
	// Join is a token, which a node that is already a member needs only to find the others again.
	Join string
	// MinFreeDisk is as in [catalog.Config].
	MinFreeDisk int64
	Log         *slog.Logger
	System      System
}

// Cluster is this node's part in one.
type Cluster struct {
	Catalog *catalog.Catalog
	// Calls reaches other nodes' [Cluster.Handle], once they have all that this node's catalog does.
	Calls http.RoundTripper

	cfg Config
	// since is [peer.Identity.Since], for a node that has yet to found its generation.
	since   int
	network *peer.Network
	gossip  *membership.Gossip
	// direct is Calls without that wait.
	direct http.RoundTripper
	mux    *http.ServeMux

	ctx     context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup
	// awaited is closed once the catalog has caught up.
	awaited chan struct{}
	// rosterDue wakes the roster loop, and duties the leader loop.
	rosterDue, duties chan struct{}
	lease             lease
	grants            grants

	// starting orders the opening of the port, saving the writes of the roster, and membershipChange the changes of voters.
	starting, saving, membershipChange turn.Lock

	mu      sync.Mutex
	address string
	facts   catalog.Facts
	hints   func() membership.Hints
	stage   membership.Stage
	// placing has the creates that this node has sent to each, and the catalog may not show yet.
	placing  map[string]warren.Usage
	watchers []func()
}

// Open opens the catalog, after joining if it is asked to. Call [Cluster.Await] before reading that.
func Open(ctx context.Context, cfg Config) (_ *Cluster, err error) {
	cfg.System = cfg.System.withDefaults()
	c := &Cluster{
		cfg: cfg, mux: http.NewServeMux(), awaited: make(chan struct{}), rosterDue: make(chan struct{}, 1), duties: make(chan struct{}, 1),
		placing: map[string]warren.Usage{}, hints: func() membership.Hints { return membership.Hints{} },
	}
	c.ctx, c.end = context.WithCancelCause(context.WithoutCancel(ctx))
	id, err := peer.LoadIdentity(c.in(peerDir))
	if err != nil {
		return nil, err
	} else if id.Authority.Cluster != "" && cfg.Name != "" && cfg.Name != id.Name {
		return nil, warren.Invalidf("name", "%s belongs to node %q, not %q; start with --name %[2]s, or use another --data-dir",
			cfg.Dir, id.Name, cfg.Name)
	}
	c.since = id.Since
	var listener net.Listener
	defer func() {
		if err != nil {
			c.Close()
			if listener != nil {
				_ = listener.Close()
			}
		}
	}()
	if id.Joined() || cfg.Join != "" || cfg.Listen != "" {
		if listener, err = c.listen(); err != nil {
			return nil, err
		}
	}
	if cfg.Join != "" {
		if id, err = c.join(ctx, id); err != nil {
			return nil, err
		}
	}
	if err := c.openCatalog(ctx, id); err != nil {
		return nil, err
	}
	if id.Joined() {
		return c, c.connect(id, listener)
	} else if listener != nil || c.Catalog.Clustered() {
		return c, c.found(ctx, listener)
	}
	return c, nil
}

func (c *Cluster) in(name string) string { return filepath.Join(c.cfg.Dir, name) }

func (c *Cluster) openCatalog(ctx context.Context, id peer.Identity) error {
	roster, err := peer.LoadRoster(c.in(peerDir))
	if err != nil {
		return err
	}
	c.network = peer.NewNetwork(roster, c.cfg.System.Dial)
	c.gossip = membership.New(membership.Config{Network: c.network, Hints: c.ownHints, Changed: c.changed})
	c.network.Locate = func(name string) string {
		hints, _ := c.gossip.Of(name)
		return hints.Address
	}
	name := c.cfg.Name
	if id.Joined() {
		name = id.Name
	}
	c.direct = c.network.Transport(peer.Calls)
	c.Calls = indexed{c.direct, c}
	c.Catalog, err = catalog.Open(ctx, catalog.Config{
		Dir: c.in(CatalogDir), Node: name, Joining: id.Joined(), MinFreeDisk: c.cfg.MinFreeDisk, Log: c.cfg.Log,
		Transport: func(node string, log hclog.Logger) raft.Transport {
			return raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
				Stream: c.network.RaftLayer(node), Logger: log, MaxPool: 3, Timeout: 10 * time.Second, MsgpackUseNewTimeFormat: true,
				// No pipelining. The library's pipeline deadlocks if a follower refuses one request while two more
				// are being sent, and that follower then gets no more entries, and the leader can't shut down.
				MaxRPCsInFlight: 1,
			})
		},
		Reads: func(node string) int {
			hints, _ := c.gossip.Of(node)
			return hints.Format
		},
		LowOnReserve: c.lowOnReserve,
		Ask: func(ctx context.Context, node string, r catalog.Request) (catalog.Answer, error) {
			return peer.Call[catalog.Answer](ctx, c.direct, node, callCatalog, r)
		},
	})
	return err
}

// Await returns once the catalog has every change so far, which takes a quorum.
func (c *Cluster) Await(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.ctx, func() { cancel(c.Err()) })()
	for {
		err := c.Catalog.Barrier(ctx)
		if err == nil {
			close(c.awaited)
			return nil
		} else if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if !errors.Is(err, catalog.ErrNoQuorum) && (!errors.Is(err, warren.ErrNoCapacity) || !c.Catalog.Clustered()) {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// Done is closed when the node must stop. [Cluster.Err] then says why.
func (c *Cluster) Done() <-chan struct{} { return c.ctx.Done() }

// Err is [peer.ErrRemoved] for a node that has been removed.
func (c *Cluster) Err() error { return context.Cause(c.ctx) }

// Close leaves the cluster as a crash would, less the wait for a new leader.
func (c *Cluster) Close() {
	if c.Catalog != nil {
		c.transferLeadership()
	}
	c.starting.Lock()
	defer c.starting.Unlock()
	c.end(nil)
	if c.network != nil {
		c.gossip.Close()
		c.network.Close()
	}
	if c.Catalog != nil {
		_ = c.Catalog.Close()
	}
	c.workers.Wait()
}

// RestoredFromBackup reports whether the catalog has been restored or recovered since the
// node's files were last checked against it, so that it may be older than they are.
func (c *Cluster) RestoredFromBackup() bool {
	data, _ := os.ReadFile(c.in(generationFile))
	return cmp.Or(strings.TrimSpace(string(data)), "0") != strconv.Itoa(c.Catalog.Cluster().Generation)
}

// MarkReconciled ends [Cluster.RestoredFromBackup].
func (c *Cluster) MarkReconciled() error {
	if !c.RestoredFromBackup() {
		return nil
	}
	return durable.WriteFile(c.in(generationFile), fmt.Appendln(nil, c.Catalog.Cluster().Generation), 0o600)
}

// Watch has watcher called when a node comes, goes or changes. It must be quick.
func (c *Cluster) Watch(watcher func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchers = append(c.watchers, watcher)
}

func (c *Cluster) changed() {
	c.mu.Lock()
	watchers := c.watchers
	c.mu.Unlock()
	for _, watcher := range watchers {
		watcher()
	}
	signal(c.rosterDue)
	signal(c.duties)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// repeat does work now, and after each pause or wake, until the node stops.
func (c *Cluster) repeat(pause time.Duration, wake <-chan struct{}, work func()) {
	for c.ctx.Err() == nil {
		work()
		select {
		case <-c.ctx.Done():
		case <-wake:
		case <-time.After(pause):
		}
	}
}
