package membership

import (
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// Nodes of two releases read each other's while a cluster is upgraded.
func TestHintsKeepTheirReleasedTags(t *testing.T) {
	tags := map[string]string{"a": "192.0.2.1:7701", "n": "2 3 4 5 6 7", "f": "7", "c": "aaaaaa bbbbbb", "w": "aaaaaa:2"}
	hints := Hints{
		Address: "192.0.2.1:7701", Stage: Ready, Format: 7, Cached: []string{"aaaaaa", "bbbbbb"}, Warm: map[string]int{"aaaaaa": 2},
		Capacity: warren.NodeCapacity{Machines: 3, VCPUs: 4, MemBytes: 5 << 20, FreeMemBytes: 6 * 64 << 20, FreeDiskBytes: 7 * 64 << 20},
	}
	testenv.Equal(t, "read", hintsOf(tags), hints)
	testenv.Equal(t, "written", hints.tags(), tags)
}
