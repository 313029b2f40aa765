package cloudhypervisor

import (
	"strings"

	"github.com/warren-sandbox/warren/node/vmm/jail"
)

// Methods are all the ways in which the driver treats one build of Cloud Hypervisor differently from
// another. Package qualify finds them by running it. The zero value asks the least of a build.
type Methods struct {
	// CopyOnWrite restores a clone that has no diff with memory_restore_mode=copyonwrite.
	// Any other clone maps its memory as a private zone.
	CopyOnWrite bool `json:"copy_on_write"`
	// GenerationID gives guests a VMGenID device, so that their kernel reseeds itself as it is restored.
	GenerationID bool `json:"generation_id"`
	// Reclaim is how the memory that a guest frees in a private zone goes back to the host.
	Reclaim Reclaim `json:"reclaim"`
	// Pmem says that a root disk on virtio-pmem was tried, and works.
	Pmem bool `json:"pmem"`
}

// Untested are the methods for a build that has to run although it couldn't be tested. Each machine checks them as it starts.
var Untested = Methods{Reclaim: ReclaimBySkippingHoles}

// Reclaim is a way of giving back the memory that a guest frees.
type Reclaim string

const (
	// ReclaimNothing leaves it with the machine.
	ReclaimNothing Reclaim = ""
	// ReclaimByBalloon needs no help from the host.
	ReclaimByBalloon Reclaim = "balloon"
	// ReclaimBySkippingHoles is for a balloon that punches a hole in the zone's file, and drops its own
	// copies only if that works. A clone's file is shared and read-only, so the jail has the punch
	// succeed and do nothing.
	ReclaimBySkippingHoles Reclaim = "skipped-holes"
)

// memoryOpensAmong is for [ReclaimBySkippingHoles]. The disk needs real holes, and a seccomp filter knows
// files only by their descriptors. The memory's come at about 31, and only the four after them are sure to stay open.
var memoryOpensAmong = jail.Descriptors{From: 29, To: 34}

// String lists the methods for a person.
func (m Methods) String() string {
	words := []string{"clones map a private zone"}
	if m.CopyOnWrite {
		words[0] = "clones use copyonwrite"
	}
	words = append(words, map[Reclaim]string{
		ReclaimNothing:         "freed memory may stay with its machine",
		ReclaimByBalloon:       "the balloon returns freed memory",
		ReclaimBySkippingHoles: "the jail helps to return freed memory",
	}[m.Reclaim])
	if m.GenerationID {
		words = append(words, "guests have VMGenID")
	}
	return strings.Join(words, ", ")
}
