package catalog

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
)

// Inventory is what a data directory has files of.
type Inventory struct {
	// Sandboxes has, by id, when each one's disk was last written. That is zero for one with no disk.
	Sandboxes map[string]time.Time
	// Snapshots and Interpreters have ids, and Volumes has digests.
	Snapshots, Interpreters, Volumes []string
}

// Exported is the result of [Catalog.Export], opened so that it can be fitted to the directory that it is restored in.
type Exported struct{ snap raftSnapshot }

// ParseExported opens the result of [Catalog.Export] or [Salvage].
func ParseExported(data []byte) (*Exported, error) {
	s := newState()
	if err := s.Restore(io.NopCloser(bytes.NewReader(data))); err != nil {
		return nil, err
	}
	return &Exported{snap: s.raftSnapshot()}, nil
}

// Bytes returns it for [Rebuild].
func (e *Exported) Bytes() ([]byte, error) { return json.Marshal(e.snap) }

// Knows reports whether it has a node of that name. One that always stood alone has no record, but owns things.
func (e *Exported) Knows(node string) bool {
	return slices.ContainsFunc(e.snap.Nodes, func(n Node) bool { return n.Name == node }) ||
		slices.ContainsFunc(e.snap.Sandboxes, func(sb StoredSandbox) bool { return sb.Node == node }) ||
		slices.ContainsFunc(e.snap.Interpreters, func(i Interpreter) bool { return i.Node == node }) ||
		slices.ContainsFunc(e.snap.Volumes, func(v Volume) bool { return slices.Contains(v.Newest().Holders, node) })
}

// NodeWith names the node whose files those are, or returns "" if that can't be told.
func (e *Exported) NodeWith(files Inventory) string {
	owned := map[string]int{}
	for _, sb := range e.snap.Sandboxes {
		if _, here := files.Sandboxes[sb.ID]; here {
			owned[sb.Node]++
		}
	}
	if len(owned) > 0 {
		return mostCounted(owned)
	}
	// Several nodes hold each of these, so they say less than a sandbox does.
	held := map[string]int{}
	count := func(id string, here, holders []string) {
		if slices.Contains(here, id) {
			for _, holder := range holders {
				held[holder]++
			}
		}
	}
	for _, snap := range e.snap.Snapshots {
		count(snap.ID, files.Snapshots, snap.Holders)
	}
	for _, i := range e.snap.Interpreters {
		count(i.ID, files.Interpreters, i.Holders)
	}
	for _, v := range e.snap.Volumes {
		count(v.Newest().Digest, files.Volumes, v.Newest().Holders)
	}
	return mostCounted(held)
}

// mostCounted returns "" for a tie.
func mostCounted(counts map[string]int) (name string) {
	most := 0
	for candidate, count := range counts {
		if count > most {
			name, most = candidate, count
		} else if count == most {
			name = ""
		}
	}
	return name
}

// RenameNode gives all that one node had to a name that the catalog doesn't know.
func (e *Exported) RenameNode(from, to string) {
	rename := func(name *string) {
		if *name == from {
			*name = to
		}
	}
	renameAll := func(names []string) {
		for i := range names {
			rename(&names[i])
		}
	}
	for i := range e.snap.Nodes {
		rename(&e.snap.Nodes[i].Name)
	}
	for i := range e.snap.Sandboxes {
		sb := &e.snap.Sandboxes[i]
		rename(&sb.Node)
		rename(&sb.LastFailover.FromNode)
		for _, held := range sb.Replicas {
			renameAll(held.Holders)
		}
		if sb.NodeLabels[warren.NodeNameLabel] == from {
			sb.NodeLabels = maps.Clone(sb.NodeLabels)
			sb.NodeLabels[warren.NodeNameLabel] = to
		}
	}
	for i := range e.snap.Snapshots {
		rename(&e.snap.Snapshots[i].Builder)
		renameAll(e.snap.Snapshots[i].Holders)
	}
	for i := range e.snap.Interpreters {
		rename(&e.snap.Interpreters[i].Node)
		renameAll(e.snap.Interpreters[i].Holders)
	}
	for i := range e.snap.Volumes {
		rename(&e.snap.Volumes[i].Editor)
		for _, version := range e.snap.Volumes[i].Versions {
			renameAll(version.Holders)
		}
	}
	for i := range e.snap.Keys {
		rename(&e.snap.Keys[i].Node)
	}
	for i := range e.snap.Reservations {
		rename(&e.snap.Reservations[i].Node)
	}
}

// ClaimMoved gives a node the sandboxes that moved to it after the export, which it knows
// by a disk that was written later than the record. An older disk is left over from before a move away.
func (e *Exported) ClaimMoved(node string, files Inventory) {
	for i := range e.snap.Sandboxes {
		sb := &e.snap.Sandboxes[i]
		// A machine that was failed over goes on writing its disk until its node hears of that.
		superseded := sb.LastFailover.FromNode == node
		if sb.Node == node || superseded || !files.Sandboxes[sb.ID].After(sb.UpdatedAt) {
			continue
		}
		sb.Node = node
		sb.Migrating = false
		sb.MigratingTo = ""
		sb.Remote = false
		sb.Epoch++
	}
}
