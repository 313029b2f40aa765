package sandbox

import (
	"strings"
	"time"
)

// This file models two nodes and one sandbox, small enough for search_test.go to visit every state.

// data is the contents of a disk or of memory.
type data byte

const (
	absent data = iota
	stale
	// latest has every write that must be kept.
	latest
)

// capture is saved state. Its digest spells out its contents, so equal ones have equal digests.
type capture struct{ disk, memory data }

const dataLetters = "-sL"

func (c capture) digest() string {
	if c.disk == absent {
		return ""
	}
	return dataLetters[c.disk:c.disk+1] + dataLetters[c.memory:c.memory+1]
}

func captureOf(digest string) capture {
	if digest == "" {
		return capture{}
	}
	return capture{data(strings.IndexByte(dataLetters, digest[0])), data(strings.IndexByte(dataLetters, digest[1]))}
}

// facts is a [Lifecycle] that can be a map's key. The zero value is a record that is gone.
type facts struct {
	State
	reason                 Reason
	node                   int8
	epoch                  int8
	disk, remote, replaced bool
	unsaved                bool
	memory                 capture
	replicas               [2]replica
}

type replica struct {
	capture
	upToDate bool
	heldBy   [2]bool
}

var names = []string{"a", "b"}

func (r replica) expand() Replica {
	full := Replica{Digest: r.digest(), UpToDate: r.upToDate}
	if r.memory != absent {
		full.Needs.VMM = "vmm"
	}
	for i, holds := range r.heldBy {
		if holds {
			full.Holders = append(full.Holders, names[i])
		}
	}
	return full
}

func (f facts) expand(spec Spec) Record {
	if f.Desired == "" {
		return Record{}
	}
	r := Record{ID: "id", Spec: spec}
	r.State, r.Reason, r.Node, r.Epoch = f.State, f.reason, names[f.node], uint64(f.epoch)
	r.Contents = Contents{Disk: f.disk, Memory: f.memory.digest(), Remote: f.remote, Replaced: f.replaced, UnsavedVolumes: f.unsaved}
	if f.Resting() {
		r.StoppedAt = new(time.Time)
	}
	for _, held := range f.replicas {
		if held.disk != absent {
			r.Replicas = append(r.Replicas, held.expand())
		}
	}
	return r
}

func factsOf(r Record) facts {
	f := facts{State: r.State, reason: r.Reason, node: int8(r.Node[0] - 'a'), epoch: int8(r.Epoch), memory: captureOf(r.Contents.Memory)}
	f.disk, f.remote, f.replaced = r.Contents.Disk, r.Contents.Remote, r.Contents.Replaced
	f.unsaved = r.Contents.UnsavedVolumes
	for i, held := range r.Replicas {
		f.replicas[i] = replica{capture: captureOf(held.Digest), upToDate: held.UpToDate}
		for _, name := range held.Holders {
			f.replicas[i].heldBy[name[0]-'a'] = true
		}
	}
	return f
}

type vm struct {
	// epoch is zero if there is no machine.
	epoch                            int8
	memory                           data
	ended, frozen, stalled, mounting bool
}

// pending is a report whose work is done, and which is yet to be committed. Requests and crashes can come between.
type pending struct {
	action Action
	seen   State
	epoch  int8
	made   capture
}

type node struct {
	vm      vm
	disk    data
	saved   capture
	pending pending
	order   Order
	// cutOff is a node that can't commit. It goes on with belief, the last record that it saw. Its lease has run out.
	cutOff bool
	belief facts
}

type world struct {
	record facts
	nodes  [2]node
	// owesDisk and owesMemory say that the sandbox has writes there that no request or fault has given up.
	owesDisk, owesMemory bool
}

func (w *world) seenBy(i int) facts {
	if w.nodes[i].cutOff {
		return w.nodes[i].belief
	}
	return w.record
}

// each visits every copy of the sandbox's data.
func (w *world) each(visit func(disk, memory *data)) {
	inFacts := func(f *facts) {
		visit(&f.memory.disk, &f.memory.memory)
		for i := range f.replicas {
			visit(&f.replicas[i].disk, &f.replicas[i].memory)
		}
	}
	inFacts(&w.record)
	for i := range w.nodes {
		n := &w.nodes[i]
		inFacts(&n.belief)
		visit(&n.disk, &n.vm.memory)
		visit(&n.saved.disk, &n.saved.memory)
		visit(&n.pending.made.disk, &n.pending.made.memory)
	}
}

func (w *world) makeAllStale() {
	w.each(func(disk, memory *data) { *disk, *memory = min(*disk, stale), min(*memory, stale) })
}

// normalize keeps of each epoch only its order among the others, and of data that isn't owed only that it is there.
func (w *world) normalize() {
	a, b := &w.nodes[0], &w.nodes[1]
	epochs := []*int8{&w.record.epoch, &a.vm.epoch, &a.belief.epoch, &a.pending.epoch, &b.vm.epoch, &b.belief.epoch, &b.pending.epoch}
	var rank [16]int8
	for _, epoch := range epochs {
		rank[*epoch] = 1
	}
	rank[0] = 0
	for i := 1; i < len(rank); i++ {
		rank[i] += rank[i-1]
	}
	for _, epoch := range epochs {
		*epoch = rank[*epoch]
	}
	w.each(func(disk, memory *data) {
		if !w.owesDisk {
			*disk = min(*disk, stale)
		}
		if !w.owesMemory {
			*memory = min(*memory, stale)
		}
	})
	// The two nodes are alike, so the owner is always the first.
	if w.record.node == 1 {
		*a, *b = *b, *a
		for _, f := range []*facts{&w.record, &a.belief, &b.belief} {
			f.swapNodes()
		}
	}
}

func (f *facts) swapNodes() {
	if f.Desired == "" {
		return
	}
	f.node = 1 - f.node
	for i := range f.replicas {
		held := &f.replicas[i].heldBy
		held[0], held[1] = held[1], held[0]
	}
}

// checkpoint is the newest replica that the owner isn't alone in holding.
func (f facts) checkpoint() (replica, bool) {
	for _, held := range f.replicas {
		if held.heldBy[1-f.node] {
			return held, true
		}
	}
	return replica{}, false
}
