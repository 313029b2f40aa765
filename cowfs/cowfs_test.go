package cowfs_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestACloneHasTheSameBytesAndStaysSparse(t *testing.T) {
	const size = 16 << 20
	for seed := range uint64(10) {
		random, src := rand.New(rand.NewPCG(seed, 0)), filepath.Join(t.TempDir(), "disk")
		f, err := os.Create(src)
		testenv.Must(t, err)
		testenv.Must(t, f.Truncate(size))
		for range seed {
			_, err := f.WriteAt(bytes.Repeat([]byte{1}, 1+random.IntN(20000)), random.Int64N(size))
			testenv.Must(t, err)
		}
		testenv.Must(t, f.Close())
		testenv.Must(t, cowfs.Clone(t.Context(), src, src+".clone"))

		want, _ := os.ReadFile(src)
		got, _ := os.ReadFile(src + ".clone")
		var st syscall.Stat_t
		testenv.Must(t, syscall.Stat(src+".clone", &st))
		if !bytes.Equal(got, want) || st.Blocks*512 > size/4 {
			t.Errorf("seed %d: the clone differs, or takes %d bytes", seed, st.Blocks*512)
		}
		testenv.Fails(t, cowfs.Clone(t.Context(), src, src+".clone"), os.ErrExist)
	}
}
