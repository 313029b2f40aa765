package lru

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestTrimDropsTheOldestThatCanGoAndNoMore(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		count, limit := random.IntN(20), random.Int64N(1000)
		sizes, busy, dropped := make([]int64, count), make([]bool, count), make([]bool, count)
		var entries []Entry
		for _, age := range random.Perm(count) {
			sizes[age], busy[age] = random.Int64N(100), random.IntN(4) == 0
			entries = append(entries, Entry{sizes[age], time.Unix(int64(age), 0), func() bool { dropped[age] = !busy[age]; return dropped[age] }})
		}
		size := Size(entries)
		Trim(entries, limit)
		for age := range count {
			if dropped[age] != (size > limit && !busy[age]) {
				t.Fatalf("seed %d: with %d held of %d, entry %d was dropped: %t", seed, size, limit, age, dropped[age])
			} else if dropped[age] {
				size -= sizes[age]
			}
		}
	}
}
