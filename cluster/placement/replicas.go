package placement

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// Order ranks nodes for keeping copies of one thing. Every node computes the same
// order, and a node that comes or goes changes no other's place in it.
func Order(id string, nodes []string) []string {
	weights := make(map[string]uint64, len(nodes))
	for _, name := range nodes {
		sum := sha256.Sum256([]byte(id + " " + name))
		weights[name] = binary.BigEndian.Uint64(sum[:])
	}
	return slices.SortedFunc(slices.Values(nodes), func(a, b string) int { return cmp.Compare(weights[b], weights[a]) })
}

// Storage is the cluster's nodes, as places for replicas.
type Storage struct {
	// Lasting has those whose copies count, and Able those that could take another now.
	Lasting map[string]bool
	Able    []string
}

// StorageAmong leaves out the nodes that are lost or draining. One that has only stopped
// answering keeps its copies, so that a restart moves no data.
func StorageAmong(nodes []Candidate) Storage {
	s := Storage{Lasting: map[string]bool{}}
	for _, c := range nodes {
		if c.Present() && !c.Draining {
			s.Lasting[c.Name] = true
			if c.Up() && c.Hints.Capacity.FreeDiskBytes > 0 {
				s.Able = append(s.Able, c.Name)
			}
		}
	}
	return s
}

// Counted returns the holders whose copies count.
func (s Storage) Counted(holders []string) []string {
	return slices.DeleteFunc(slices.Clone(holders), func(name string) bool { return !s.Lasting[name] })
}

// Turn says whether a node should get a copy: at once with 0, never with -1, and
// otherwise once that many before it in line have failed to.
func (s Storage) Turn(node, id string, holders []string, wanted int) int {
	short := wanted - len(s.Counted(holders))
	if short <= 0 {
		return -1
	}
	line := Order(id, slices.DeleteFunc(slices.Clone(s.Able), func(name string) bool { return slices.Contains(holders, name) }))
	place := slices.Index(line, node)
	if place < 0 {
		return -1
	}
	return max(place-short+1, 0)
}

// Surplus reports whether a holder can give its copy up. first, if it is a holder, never can.
func (s Storage) Surplus(node, id, first string, holders []string, wanted int) bool {
	line := Order(id, s.Counted(holders))
	if i := slices.Index(line, first); i > 0 {
		line = slices.Insert(slices.Delete(line, i, i+1), 0, first)
	}
	return node != first && len(line) >= wanted && !slices.Contains(line[:wanted], node)
}

// PoolShare is a node's part of a warm pool that is spread over the given nodes.
func PoolShare(node, snapshotID string, nodes []string, size int) int {
	place := slices.Index(Order(snapshotID, nodes), node)
	if place < 0 {
		return 0
	}
	return (size + len(nodes) - 1 - place) / len(nodes)
}
