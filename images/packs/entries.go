package packs

import (
	"iter"
	"math/bits"
	"slices"
)

// entrySet is a bitmap of a pack's entries.
type entrySet []byte

func (s entrySet) has(entry int) bool { return entry/8 < len(s) && s[entry/8]&(1<<(entry%8)) != 0 }

func (s *entrySet) add(entry int) {
	if more := entry/8 + 1 - len(*s); more > 0 {
		*s = append(*s, make([]byte, more)...)
	}
	(*s)[entry/8] |= 1 << (entry % 8)
}

// all yields the entries in order.
func (s entrySet) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, b := range s {
			for ; b != 0; b &= b - 1 {
				if !yield(8*i + bits.TrailingZeros8(b)) {
					return
				}
			}
		}
	}
}

// end is one more than the last entry.
func (s entrySet) end() int {
	for i, b := range slices.Backward(s) {
		if b != 0 {
			return 8*i + bits.Len8(b)
		}
	}
	return 0
}
