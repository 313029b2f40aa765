package testenv

import (
	"runtime/metrics"
	"testing"
)

// allocationNoise allows for other goroutines, and for the runtime's counting in batches.
const allocationNoise = 4 << 20

// Allocates fails the test if the process allocates well over most bytes while work runs.
func Allocates(t testing.TB, most int, work func()) {
	t.Helper()
	total := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	before := total()
	work()
	if total()-before > uint64(most+allocationNoise) {
		t.Errorf("it allocated %d bytes, and may take %d", total()-before, most)
	}
}
