package vmm

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/testenv"
)

const (
	high = "7f0000000000-7f0040000000 rw-p c0000000 fe:00 12     /a b/vm/memory (deleted)\n"
	root = "7f1000000000-7f1000200000 rw-p 00000000 fe:00 13     /a b/vm/root\n"
	low  = "7f2000000000-7f20c0000000 rw-p 00000000 fe:00 12     /a b/vm/memory\n"
	// lowStart, fresh and lowEnd are low, with anonymous memory in its middle.
	lowStart = "7f2000000000-7f2004000000 rw-p 00000000 fe:00 12     /a b/vm/memory\n"
	fresh    = "7f2004000000-7f2080000000 rw-p 00000000 00:00 0 \n"
	lowEnd   = "7f2080000000-7f20c0000000 rw-p 80000000 fe:00 12     /a b/vm/memory\n"
	vsyscall = "ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0     [vsyscall]\n"
)

func layoutOf(maps string, size int64) (layout, error) {
	mappings, err := parseMappings(strings.NewReader(maps))
	if err != nil {
		return layout{}, err
	}
	return findLayout(mappings, size)
}

func TestMappingsAreFoundByTheirOffsetsAndMustCoverTheFile(t *testing.T) {
	for _, maps := range []string{high + root + low, high + root + lowStart + fresh + lowEnd + vsyscall} {
		found, err := layoutOf(maps, 4<<30)
		testenv.Must(t, err)
		var parts []int64
		for address, length := range found.places(3<<30-4096, 3*4096) {
			parts = append(parts, address, length)
		}
		testenv.Equal(t, "a range across the two", parts, []int64{0x7f20bffff000, 4096, 0x7f0000000000, 8192})
		testenv.Equal(t, "it is half moved", found.halfMoved, false)
	}

	for maps, says := range map[string]string{
		low: "gap", high: "gap", high + lowStart + lowEnd: "gap", high + low + low: "overlap",
		high + strings.Replace(low, "rw-p", "rw-s", 1):                               "private",
		high + lowStart + strings.Replace(fresh, "0 \n", "9 /vm/disk\n", 1) + lowEnd: "of its file",
	} {
		_, err := layoutOf(maps, 4<<30)
		testenv.Fails(t, err, nil, says)
	}
}

func TestAMoveThatWasCutShortIsSeen(t *testing.T) {
	found, err := layoutOf(high+strings.Replace(low, MemoryFile, nextMemoryFile, 1), 4<<30)
	testenv.Must(t, err)
	testenv.Equal(t, "it is half moved", found.halfMoved, true)
}

func TestFreshRangesAreWholeBlocksThatHoldNothing(t *testing.T) {
	const blocks, split = 48, 20
	l := layout{regions: []region{{length: split * blockBytes}, {offset: split * blockBytes, length: (blocks-split)*blockBytes + pageBytes}}}
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		path := filepath.Join(t.TempDir(), MemoryFile)
		testenv.Must(t, makeSparseFile(path, blocks*blockBytes+pageBytes))
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		testenv.Must(t, err)
		var used cowfs.Diff
		taken := map[int64]bool{0: true, split: true}
		for range random.IntN(12) {
			// It may reach into the next block.
			at := random.Int64N(blocks-1)*blockBytes + []int64{0, blockBytes / 2, blockBytes - pageBytes}[random.IntN(3)]
			taken[at/blockBytes], taken[(at+pageBytes)/blockBytes] = true, true
			if random.IntN(2) == 0 {
				used = append(used, cowfs.Range{Offset: at, Length: 2 * pageBytes})
				continue
			}
			_, err := file.WriteAt(bytes.Repeat([]byte{1}, 2*pageBytes), at)
			testenv.Must(t, err)
		}
		testenv.Must(t, file.Close())

		ranges, err := l.freshRanges(path, used)
		testenv.Must(t, err)
		for block := range int64(blocks + 1) {
			isFresh := slices.ContainsFunc(ranges, func(r cowfs.Range) bool {
				return r.Offset < (block+1)*blockBytes && block*blockBytes < r.Offset+r.Length
			})
			testenv.Equal(t, fmt.Sprintf("with seed %d, block %d is fresh", seed, block), isFresh, !taken[block] && block < blocks)
		}
	}
}
