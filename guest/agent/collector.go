package agent

import (
	"math"
	"runtime"
	"runtime/debug"
)

// firstCollectionBytes is how much the agent may grow by before it collects garbage.
const firstCollectionBytes = 4 << 20

// deferCollections turns the collector off until the agent has done some work. Otherwise it
// would run every two minutes, and dirty memory, in each clone that is idle.
func deferCollections() {
	percent := debug.SetGCPercent(-1)
	var now runtime.MemStats
	runtime.ReadMemStats(&now)
	debug.SetMemoryLimit(int64(now.Sys-now.HeapReleased) + firstCollectionBytes)
	// The first collection finds that nothing refers to this.
	runtime.AddCleanup(new([64]byte), func(percent int) {
		debug.SetGCPercent(percent)
		debug.SetMemoryLimit(math.MaxInt64)
	}, percent)
}
