package vmm

import (
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestMappingsAreFoundByTheirOffsetsAndMustCoverTheFile(t *testing.T) {
	const (
		high = "7f0000000000-7f0040000000 rw-p c0000000 fe:00 12 /a b/vm/memory (deleted)\n"
		root = "7f1000000000-7f1000200000 rw-p 00000000 fe:00 13 /a b/vm/root\n"
		low  = "7f2000000000-7f20c0000000 rw-p 00000000 fe:00 12 /a b/vm/memory\n"
	)
	found, err := findMappings(strings.NewReader(high+root+low), 4<<30)
	testenv.Must(t, err)
	var parts []int64
	for address, length := range (&ram{mappings: found}).places(3<<30-4096, 3*4096) {
		parts = append(parts, address, length)
	}
	testenv.Equal(t, "a range across the two", parts, []int64{0x7f20bffff000, 4096, 0x7f0000000000, 8192})

	for maps, says := range map[string]string{low: "hold", high: "gap", low + low + high: "overlap", strings.Replace(low, "rw-p", "rw-s", 1) + high: "private"} {
		_, err := findMappings(strings.NewReader(maps), 4<<30)
		testenv.Fails(t, err, nil, says)
	}
}
