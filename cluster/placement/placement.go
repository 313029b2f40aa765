// Package placement chooses nodes: for a sandbox to run on, for copies to be kept on,
// and to vote. It only computes, from what it is handed.
//
// It is implementation, and no part of Warren's Go API.
package placement

import (
	"cmp"
	"fmt"
	mrand "math/rand/v2"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
	"github.com/warren-sandbox/warren/sandbox"
)

// A node's room counts for up to 1. These are what else it can be worth.
const (
	warmBonus   = 1.0
	holderBonus = 0.1
	cachedBonus = 0.1
	// imageBonus is for a node that has all the files of a packed image, and one that has some gets a part of it.
	imageBonus = 0.2
	// A sandbox's own copy can be large, and is needed before it runs.
	copyBonus = 1.0
	// jitter keeps nodes that place at the same moment from all choosing alike.
	jitter = 0.02
	// A node that is behind or seems full is still tried, after the rest, since it has the last word.
	unreadyPenalty = 4.0
	fullPenalty    = 8.0
)

// Candidate is all that is known of a node.
type Candidate struct {
	catalog.Node
	// Answers says that gossip has it. Hints are zero without that.
	Answers bool
	Hints   membership.Hints
	// Load has its sandboxes, and those on their way to it.
	Load warren.Usage
}

// Up reports whether the node takes calls.
func (c Candidate) Up() bool { return c.Present() && c.Answers && c.Hints.Stage > membership.Starting }

// Gather describes every node that the catalog has a record of, in no order.
func Gather(cat *catalog.Catalog, hints func(node string) (membership.Hints, bool)) (nodes []Candidate) {
	cat.Survey(func(n catalog.Node, load warren.Usage, of int) {
		nodes = append(slices.Grow(nodes, of-len(nodes)), Candidate{Node: n, Load: load})
	})
	for i := range nodes {
		nodes[i].Hints, nodes[i].Answers = hints(nodes[i].Name)
	}
	return nodes
}

// WantOf is what it takes to start a sandbox, or with a resting one to keep it.
func WantOf(cat *catalog.Catalog, sb sandbox.Record) Want {
	snapshot, _ := cat.Snapshot(sb.SnapshotID)
	w := Want{
		Shape: sb.Shape, Labels: sb.NodeLabels, Needs: sb.Needs(),
		Resting:    sb.Resting() && !sb.Migrating() && sb.Phase != sandbox.Pausing && !sb.Suspended(),
		SnapshotID: sb.SnapshotID, SnapshotHolders: snapshot.Holders, Packed: len(snapshot.Packs) > 0, ImageHeld: cat.ImageHeld(snapshot),
	}
	if sb.InSync() {
		w.ReplicaHolders = sb.Replicas[0].Holders
	} else if !sb.Contents.Disk && !sb.ColdBoot && snapshot.MemoryShape() == sb.Shape {
		w.Needs = snapshot.Needs
	}
	if !sb.InSync() && len(sb.Volumes) > 0 {
		largest := slices.MaxFunc(sb.Volumes, func(a, b sandbox.Volume) int { return cmp.Compare(a.SizeBytes, b.SizeBytes) })
		v, _ := cat.Volume(largest.VolumeID)
		w.ReplicaHolders = v.Newest().Holders
	}
	return w
}

// Want is what a sandbox needs of a node, and what would help.
type Want struct {
	Shape warren.Shape
	// Node, if it is set, is the only one that will do. Not is one that won't.
	Node, Not string
	Labels    map[string]string
	Needs     catalog.Platform
	// Resting says that no machine is to start yet. Certain leaves out the nodes that seem full.
	Resting, Certain bool
	SnapshotID       string
	// SnapshotHolders have its snapshot's files, and ReplicaHolders its own, or else its largest volume.
	SnapshotHolders, ReplicaHolders []string
	// Packed says that its image is, and ImageHeld is then [catalog.Catalog.ImageHeld].
	Packed    bool
	ImageHeld map[string]float64
}

// ranked bounds the nodes that are tried.
const ranked = 8

// Rank returns the nodes to try, the best first. With none, its error says why.
func Rank(nodes []Candidate, w Want) ([]string, error) {
	type scored struct {
		name  string
		score float64
	}
	var fit []scored
	for i := range nodes {
		if w.objection(&nodes[i]) != none {
			continue
		}
		s := scored{nodes[i].Name, w.score(&nodes[i])}
		if place, _ := slices.BinarySearchFunc(fit, s, func(a, b scored) int { return cmp.Compare(b.score, a.score) }); place < ranked {
			fit = slices.Insert(fit[:min(len(fit), ranked-1)], place, s)
		}
	}
	if len(fit) == 0 {
		return nil, w.explain(nodes)
	}
	names := make([]string, len(fit))
	for i, s := range fit {
		names[i] = s.name
	}
	return names, nil
}

// objection is why a node won't do. A later one is closer to doing.
type objection int

const (
	excluded objection = iota
	unlabelled
	small
	incompatible
	oldKernel
	away
	cordoned
	full
	none
)

func (w Want) objection(c *Candidate) objection {
	switch {
	case c.Removed, c.Name == w.Not, w.Node != "" && c.Name != w.Node:
		return excluded
	case !HasLabels(c.Node, w.Labels):
		return unlabelled
	case !Fits(c.Node, w.Shape):
		return small
	case c.Lacks(w.Needs) != "":
		return incompatible
	case w.Packed && c.Hints.BootsNoPacked:
		return oldKernel
	case !c.Up():
		return away
	case c.Cordoned:
		return cordoned
	case w.Certain && w.overflows(c):
		return full
	}
	return none
}

// HasLabels reports whether a node has all the labels.
func HasLabels(n catalog.Node, labels map[string]string) bool {
	for key, want := range labels {
		if got, ok := n.Labels[key]; key == warren.NodeNameLabel && want != n.Name || key != warren.NodeNameLabel && (!ok || got != want) {
			return false
		}
	}
	return true
}

// Fits reports whether a node could ever run a shape.
func Fits(n catalog.Node, s warren.Shape) bool {
	return s.VCPUs <= n.Host.VCPUs && s.MemBytes <= n.Host.MemBytes && s.FSCapacityBytes <= n.Host.FSCapacityBytes
}

func (w Want) overflows(c *Candidate) bool {
	free := c.Hints.Capacity
	switch {
	case free.FreeDiskBytes == 0:
		return true
	case w.Resting:
		return false
	}
	lacksCPU := c.Load.VCPUs+int64(w.Shape.VCPUs) > int64(c.Most.VCPUs)
	lacksMemory := c.Load.MemBytes+w.Shape.MemBytes > c.Most.MemBytes || free.FreeMemBytes == 0
	return lacksCPU || lacksMemory
}

func (w Want) score(c *Candidate) float64 {
	// Promises can be many times what a host has, so their terms fall without reaching zero.
	left := func(promised, host int64) float64 { return float64(host) / float64(max(host+promised, 1)) }
	share := func(free, all int64) float64 { return min(float64(free)/float64(max(all, 1)), 1) }
	free, mark := c.Hints.Capacity, membership.Mark(w.SnapshotID)
	score := 0.3*left(c.Load.VCPUs, int64(c.Host.VCPUs)) + 0.3*left(c.Load.MemBytes, c.Host.MemBytes) +
		0.3*share(free.FreeMemBytes, c.Host.MemBytes) + 0.1*share(free.FreeDiskBytes, c.Host.FSCapacityBytes) + jitter*mrand.Float64()
	score += imageBonus * w.ImageHeld[c.Name]
	for _, term := range []struct {
		holds bool
		worth float64
	}{
		{c.Hints.Warm[mark] > 0 && len(w.ReplicaHolders) == 0, warmBonus},
		{slices.Contains(c.Hints.Cached, mark), cachedBonus},
		{slices.Contains(w.SnapshotHolders, c.Name), holderBonus},
		{slices.Contains(w.ReplicaHolders, c.Name), copyBonus},
		{c.Hints.Stage != membership.Ready, -unreadyPenalty},
		{w.overflows(c), -fullPenalty},
	} {
		if term.holds {
			score += term.worth
		}
	}
	return score
}

// explain speaks of the node that came closest.
func (w Want) explain(nodes []Candidate) error {
	var closest Candidate
	why := excluded
	for i := range nodes {
		if o := w.objection(&nodes[i]); o > why || o == why && nodes[i].Name < closest.Name {
			closest, why = nodes[i], o
		}
	}
	switch why {
	case excluded:
		if w.Node != "" {
			return warren.Invalidf("node", "there is no node %.140q that it could go to; `warren node ls` lists them", w.Node)
		}
		return warren.Errorf(warren.ErrNoCapacity, "there is no other node")
	case unlabelled:
		return warren.Invalidf("node_labels", "no node that it could go to has the labels %.300s", fmt.Sprint(w.Labels)[len("map"):])
	case small:
		return warren.Invalidf("", "the sandbox is too big for every node that it could go to, such as %s", closest.Name)
	case incompatible:
		return warren.Errorf(warren.ErrConflict,
			"its memory needs %s, which node %s lacks, as do all that it could go to; set restore_memory to false to boot from its disk",
			closest.Lacks(w.Needs), closest.Name)
	case oldKernel:
		return warren.Errorf(warren.ErrConflict,
			"the guest kernel of node %s can't boot its image; run `sudo warren setup` there, and restart it", closest.Name)
	}
	state := map[objection]string{away: "doesn't answer", cordoned: "is cordoned", full: "is full"}[why]
	return warren.Errorf(warren.ErrNoCapacity, "no node can take the sandbox now: %s would suit it, and %s", closest.Name, state)
}
