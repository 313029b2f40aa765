package bench

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	sandboxesPerNode = 250
	// Of those, tailPerNode follow the checkpoint that a restart begins from.
	tailPerNode = 5
)

// scale is what one size of cluster costs each of its nodes.
type scale struct {
	placement, restart []time.Duration
	memory             uint64
	commitsPerSecond   float64
}

// measureScale runs the real catalog and placement with simulated nodes, at two sizes.
func measureScale(ctx context.Context, r *rig, m *Measure) error {
	const few, many = 20, 200
	small, err := simulate(ctx, filepath.Join(r.Dir, "small"), few)
	if err != nil {
		return err
	}
	large, err := simulate(ctx, filepath.Join(r.Dir, "large"), many)
	if err != nil {
		return err
	}
	at := func(nodes int) string { return fmt.Sprintf(" at %d nodes", nodes) }
	grows := func(what, unit string, from, to []float64) {
		before := m.values(what+at(few), unit, from...)
		after := m.values(what+at(many), unit, to...)
		m.atMost(what+at(many)+" against "+fmt.Sprint(few), after/before, many/few, ratio)
	}
	grows("A placement", "ms", inMilliseconds(small.placement), inMilliseconds(large.placement))
	grows("The catalog's memory", mib, []float64{inMiB(small.memory)}, []float64{inMiB(large.memory)})
	grows("A restart", "ms", inMilliseconds(small.restart), inMilliseconds(large.restart))
	m.values("Placed and committed"+at(few), "a second", small.commitsPerSecond)
	m.values("Placed and committed"+at(many), "a second", large.commitsPerSecond)
	return nil
}

// simulation is a catalog whose other nodes only have records and hints.
type simulation struct {
	*catalog.Catalog
	hints     map[string]membership.Hints
	snapshots []string
}

func simulate(ctx context.Context, dir string, nodes int) (s scale, err error) {
	open := func() (*catalog.Catalog, error) { return catalog.Open(ctx, catalog.Config{Dir: dir, Node: "node-0"}) }
	sim := &simulation{hints: map[string]membership.Hints{}}
	if sim.Catalog, err = open(); err != nil {
		return s, err
	}
	defer func() {
		if sim.Catalog != nil {
			err = errors.Join(err, sim.Close())
		}
	}()
	if err := sim.addNodes(ctx, nodes); err != nil {
		return s, err
	}
	began := time.Now()
	tailCommits := nodes * tailPerNode
	if err := sim.fill(ctx, nodes*sandboxesPerNode-tailCommits); err != nil {
		return s, err
	}
	s.commitsPerSecond = float64(nodes*sandboxesPerNode-tailCommits) / time.Since(began).Seconds()
	if err := sim.Compact(); err != nil {
		return s, err
	}
	if err := sim.fill(ctx, tailCommits); err != nil {
		return s, err
	}
	var placements, restarts []time.Duration
	for range 2000 {
		sb := sim.draft()
		began := time.Now()
		if err := sim.place(&sb); err != nil {
			return s, err
		}
		placements = append(placements, time.Since(began))
	}
	for range 5 {
		if err := sim.Close(); err != nil {
			return s, err
		}
		sim.Catalog = nil
		without := liveHeap()
		began := time.Now()
		if sim.Catalog, err = open(); err != nil {
			return s, err
		}
		restarts = append(restarts, time.Since(began))
		s.memory = liveHeap() - without
	}
	if count := len(sim.Sandboxes()); count != nodes*sandboxesPerNode {
		return s, fmt.Errorf("the catalog came back with %d sandboxes", count)
	}
	s.placement = placements
	s.restart = restarts
	return s, nil
}

func liveHeap() uint64 {
	// The goroutines of a catalog that was just closed still hold it for a moment.
	time.Sleep(200 * time.Millisecond)
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

var simulatedPlatform = catalog.Platform{
	VMM: "cloud-hypervisor 53.0",
	CPU: "GenuineIntel sse sse2 ssse3 sse4_1 sse4_2 fma cx16 movbe popcnt aes xsave avx f16c rdtscp abm fsgsbase " +
		"bmi1 avx2 bmi2 adx sha_ni xsaveopt xsavec xsaves gfni vaes vpclmulqdq",
}

// addNodes adds the nodes, and five snapshots for each.
func (s *simulation) addNodes(ctx context.Context, nodes int) error {
	for i := range nodes {
		name := fmt.Sprint("node-", i)
		free := warren.NodeCapacity{FreeMemBytes: rand.Int64N(200<<30) + 1, FreeDiskBytes: rand.Int64N(2<<40) + 1}
		hints := membership.Hints{Stage: membership.Ready, Capacity: free}
		_, err := s.UpdateNode(ctx, name, func(n *catalog.Node) error {
			n.Key = name
			n.Facts = catalog.Facts{
				Offers: simulatedPlatform, Labels: map[string]string{"zone": fmt.Sprint(i % 3)},
				Host: warren.Shape{VCPUs: 96, MemBytes: 384 << 30, FSCapacityBytes: 4 << 40},
				Most: warren.Shape{VCPUs: 96 * 64, MemBytes: 16 * 384 << 30},
			}
			return nil
		})
		if err != nil {
			return err
		}
		for range 5 {
			id := uuid.NewString()
			s.snapshots = append(s.snapshots, id)
			hints.Cached = append(hints.Cached, membership.Mark(id))
			err := s.CreateSnapshot(ctx, catalog.Snapshot{
				Snapshot: warren.Snapshot{ID: id, Name: id[:8], Status: warren.SnapshotReady},
				Holders:  []string{name, fmt.Sprint("node-", (i+1)%nodes)},
			})
			if err != nil {
				return err
			}
		}
		s.hints[name] = hints
	}
	return nil
}

func (s *simulation) draft() sandbox.Record {
	id, user := uuid.NewString(), fmt.Sprint("user-", rand.IntN(len(s.hints)))
	spec := sandbox.Spec{
		Name:       "sandbox-" + id[:13],
		SnapshotID: s.snapshots[rand.IntN(len(s.snapshots))],
		Shape:      warren.Shape{VCPUs: 1, MemBytes: 2 << 30, FSCapacityBytes: 16 << 30},
		Persistent: true,
		Labels:     map[string]string{"job": id[:8]},
		RunConfig:  warren.RunConfig{EnvVars: map[string]string{"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}},
	}
	sb := sandbox.New(id, spec, "", user, time.Now().UTC())
	sb.State = sandbox.StateRunning
	sb.Ticket = id[23:]
	sb.Architecture = runtime.GOARCH
	if rand.IntN(4) == 0 {
		sb.NodeLabels = map[string]string{"zone": fmt.Sprint(rand.IntN(3))}
	}
	return sb
}

func (s *simulation) place(sb *sandbox.Record) error {
	candidates := placement.Gather(s.Catalog, func(node string) (membership.Hints, bool) { return s.hints[node], true })
	ranked, err := placement.Rank(candidates, placement.WantOf(s.Catalog, *sb))
	if err == nil {
		sb.Node = ranked[0]
	}
	return err
}

// fill places and commits sandboxes, 64 at a time. Half are paused, with two copies.
func (s *simulation) fill(ctx context.Context, count int) error {
	var creates errgroup.Group
	creates.SetLimit(64)
	for i := range count {
		creates.Go(func() error {
			sb := s.draft()
			if err := s.place(&sb); err != nil {
				return err
			}
			sb.Contents.Disk = true
			if i%2 == 0 {
				digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(sb.ID)))
				holders := []string{sb.Node, "node-0"}
				sb.State = sandbox.StatePaused
				sb.Contents.Memory = digest
				sb.Replicas = []sandbox.Replica{{Digest: digest, TakenAt: time.Now(), UpToDate: true, Needs: simulatedPlatform, Holders: holders}}
			}
			return s.CreateSandbox(ctx, sb)
		})
	}
	return creates.Wait()
}
