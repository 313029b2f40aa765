package wire

import (
	"iter"
	"math/bits"
)

// BlockBytes is the size of a block of a guest's memory, which is that of a huge page.
const BlockBytes = 2 << 20

// Blocks is a set of blocks, as a bitmap. They are numbered in the order of their addresses, with no gap below 4 GiB.
type Blocks []byte

// Add puts a block in the set.
func (b *Blocks) Add(block int) {
	if missing := block/8 + 1 - len(*b); missing > 0 {
		*b = append(*b, make([]byte, missing)...)
	}
	(*b)[block/8] |= 1 << (block % 8)
}

// Len counts them.
func (b Blocks) Len() (n int) {
	for _, eight := range b {
		n += bits.OnesCount8(eight)
	}
	return n
}

// All yields them in order.
func (b Blocks) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for block := range 8 * len(b) {
			if b[block/8]&(1<<(block%8)) != 0 && !yield(block) {
				return
			}
		}
	}
}

// HoldFree asks a frozen guest to keep some of its free memory out of use, so that the host can take it back.
// The guest lets go at the host's end frame, and then replies again. It also lets go when it is thawed.
type HoldFree struct {
	// MemBytes is the size of the guest's memory.
	MemBytes int64 `json:"mem_bytes"`
	// Wanted are the blocks that cost the host memory.
	Wanted Blocks `json:"wanted"`
	// DropCache first frees the files' pages that the guest has not used twice, if they are many.
	DropCache bool `json:"drop_cache,omitempty"`
}

// Held are those of the wanted blocks that the guest holds. It doesn't care what becomes of their contents.
type Held struct {
	Blocks Blocks `json:"blocks"`
}
