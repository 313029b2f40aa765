package membership

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/warren-sandbox/warren"
)

const (
	// Serf has 512 bytes for a node's tags. These bound the snapshots named in them.
	maxCached, maxWarm = 24, 12
	// markLength is how much of a snapshot's id stands for it. A mistake only costs time.
	markLength = 6
	// Free space is told in steps, so that it isn't news each time.
	step = 64 << 20
)

// Stage says how far a node has got since it started.
type Stage int

// The stages.
const (
	// Outdated is a node whose catalog has stopped at something that its release can't read.
	Outdated Stage = iota - 1
	// Starting is one whose catalog may be behind.
	Starting
	// Serving is one that takes requests, and has yet to build its default template.
	Serving
	Ready
)

// Hints are what a node tells the others between commits.
type Hints struct {
	Address string
	Stage   Stage
	// Format is the newest version of the catalog that it reads.
	Format int
	// LowOnReserve says that its disk is full, and its catalog has little of its reserve left.
	LowOnReserve bool
	// BootsNoPacked says that its guest kernel can't have a packed root.
	BootsNoPacked bool
	// Capacity has no bounds, which are in the catalog.
	Capacity warren.NodeCapacity
	// Cached has the snapshots that it has templates of, and Warm its pools' sizes. Read them by [Mark].
	Cached []string
	Warm   map[string]int
}

// Mark is what hints know a snapshot by.
func Mark(snapshotID string) string { return snapshotID[:min(len(snapshotID), markLength)] }

func (h Hints) tags() map[string]string {
	var warm []string
	for _, mark := range slices.Sorted(maps.Keys(h.Warm)) {
		warm = append(warm, fmt.Sprint(mark, ":", h.Warm[mark]))
	}
	c := h.Capacity
	tags := map[string]string{
		"a": h.Address[:min(len(h.Address), 128)],
		"n": fmt.Sprint(int(h.Stage), c.Machines, c.VCPUs, c.MemBytes>>20, c.FreeMemBytes/step, c.FreeDiskBytes/step),
		"f": fmt.Sprint(h.Format),
		"c": strings.Join(h.Cached[:min(len(h.Cached), maxCached)], " "),
		"w": strings.Join(warm[:min(len(warm), maxWarm)], " "),
	}
	if h.LowOnReserve {
		tags["r"] = "low"
	}
	if h.BootsNoPacked {
		tags["p"] = "no"
	}
	return tags
}

func hintsOf(tags map[string]string) Hints {
	h := Hints{Address: tags["a"], Cached: strings.Fields(tags["c"]), Warm: map[string]int{}}
	h.Format, _ = strconv.Atoi(tags["f"])
	h.LowOnReserve = tags["r"] == "low"
	h.BootsNoPacked = tags["p"] == "no"
	c := &h.Capacity
	_, _ = fmt.Sscan(tags["n"], &h.Stage, &c.Machines, &c.VCPUs, &c.MemBytes, &c.FreeMemBytes, &c.FreeDiskBytes)
	c.MemBytes <<= 20
	c.FreeMemBytes *= step
	c.FreeDiskBytes *= step
	for pool := range strings.FieldsSeq(tags["w"]) {
		mark, size, _ := strings.Cut(pool, ":")
		h.Warm[mark], _ = strconv.Atoi(size)
	}
	return h
}
