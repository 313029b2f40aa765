package agent

import (
	"math"
	"runtime/debug"
	"runtime/metrics"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

var garbage []byte

func TestTheCollectorIsOffUntilThereIsGarbage(t *testing.T) {
	percent := func() int64 {
		sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		metrics.Read(sample)
		return int64(sample[0].Value.Uint64())
	}
	before := percent()
	debug.FreeOSMemory()
	deferCollections()
	testenv.Equal(t, "GOGC", percent(), -1)
	for range 1024 {
		garbage = make([]byte, 64<<10)
	}
	testenv.Eventually(t, "it is as it was", func() bool { return percent() == before && debug.SetMemoryLimit(-1) == math.MaxInt64 })
}
