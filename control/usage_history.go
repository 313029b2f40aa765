package control

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	sampleEvery = 5 * time.Second
	// maxSamples is an hour of them.
	maxSamples = 720
	// firstInterval is what a first sample's use of the processors is measured over.
	firstInterval = 100 * time.Millisecond
)

// Sample is what a sandbox took of its host at one moment.
type Sample struct {
	At time.Time
	warren.Shape
	// CPUs is how many it has kept busy since the sample before.
	CPUs                      float64
	MemUsedBytes, FSUsedBytes int64
}

// History keeps samples, in memory, of this node's sandboxes that have a timeout or have been asked about.
type History struct {
	catalog *catalog.Catalog
	node    usageNode

	sandboxFinder *sandboxFinder

	mu     sync.Mutex
	tracks map[string]*track
}

type track struct {
	last    warren.SandboxUsage
	samples []Sample
}

// watch begins with the sandboxes that are here now.
func (h *History) watch(tasks *tasks) (stop func()) {
	h.tracks = map[string]*track{}
	stop = h.catalog.Watch(func(change catalog.Change) {
		if _, after, ok := catalog.Sides[sandbox.Record](change); ok {
			h.consider(after)
		}
	})
	for _, sb := range h.catalog.SandboxesOn(h.catalog.Self()) {
		h.consider(sb)
	}
	tasks.start(func() {
		for sleep(tasks.ctx, sampleEvery); tasks.ctx.Err() == nil; sleep(tasks.ctx, sampleEvery) {
			h.mu.Lock()
			ids := slices.Collect(maps.Keys(h.tracks))
			h.mu.Unlock()
			for _, id := range ids {
				h.sample(id)
			}
		}
	})
	return stop
}

func (h *History) consider(sb sandbox.Record) {
	if sb.Timeout.Action != "" && sb.Node == h.catalog.Self() {
		h.follow(sb.ID)
	}
}

// follow has a sandbox sampled from now on, and returns its samples so far.
func (h *History) follow(id string) []Sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.tracks[id] == nil {
		h.tracks[id] = &track{}
	}
	return slices.Clone(h.tracks[id].samples)
}

func (h *History) sample(id string) {
	sb := h.catalog.PeekSandbox(id)
	usage, running := h.node.Usage(sb)
	h.mu.Lock()
	defer h.mu.Unlock()
	if sb.Node != h.catalog.Self() {
		delete(h.tracks, id)
	}
	t := h.tracks[id]
	if t == nil || !running {
		return
	}
	if cpus, ok := usage.CPUsSince(t.last); ok {
		t.samples = append(t.samples[max(len(t.samples)-maxSamples+1, 0):],
			Sample{At: usage.MeasuredAt, Shape: usage.Shape, CPUs: cpus, MemUsedBytes: usage.MemUsedBytes, FSUsedBytes: usage.FSUsedBytes})
	}
	t.last = usage
}

// Samples returns those of a sandbox that this node owns, oldest first. One that runs has at least one.
func (h *History) Samples(ctx context.Context, caller Caller, ref string) ([]Sample, error) {
	sb, err := h.sandboxFinder.findUsable(caller, ref)
	if err != nil {
		return nil, err
	}
	if len(h.follow(sb.ID)) == 0 && sb.Ready() {
		h.sample(sb.ID)
		sleep(ctx, firstInterval)
		h.sample(sb.ID)
	}
	return h.follow(sb.ID), nil
}
