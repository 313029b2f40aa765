package freememory

import (
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestMemoryIsDividedWhereItsHighPartSays(t *testing.T) {
	const (
		low  = "00100000-bfffffff : System RAM\n  01000000-01ffffff : Kernel code\n"
		high = "100000000-13fffffff : System RAM\n"
		pmem = "140000000-15fffffff : Persistent Memory\n"
	)
	for _, c := range []struct {
		iomem      string
		size, want int64
	}{{low + pmem, 3 << 30, 3 << 30}, {low + high + pmem, 4 << 30, 3 << 30}, {low + high, 3 << 30, 2 << 30}} {
		got, err := lowBytes(c.iomem, c.size)
		testenv.Must(t, err)
		testenv.Equal(t, "the low part", got, c.want)
	}
	for _, iomem := range []string{low, low + high + "200000000-23fffffff : System RAM\n", low + "100000000-13fdfffff : System RAM\n"} {
		_, err := lowBytes(iomem, 4<<30)
		testenv.Fails(t, err, nil, "unknown way")
	}
}
