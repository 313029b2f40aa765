package vmm_test

import (
	"bytes"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/vmm"
)

func TestAConsoleKeepsItsLastMebibyteAndItsOffsets(t *testing.T) {
	console := vmm.Console(filepath.Join(t.TempDir(), "log"))
	for i := range byte(80) {
		_, err := console.Write(bytes.Repeat([]byte{i}, 64<<10))
		testenv.Must(t, err)
	}
	data, next, err := console.Read(0)
	testenv.Must(t, err)
	testenv.Equal(t, "length, first byte and next offset", []int{len(data), int(data[0]), int(next)}, []int{1 << 20, 64, 5 << 20})
	var st syscall.Stat_t
	testenv.Must(t, syscall.Stat(string(console), &st))
	if st.Blocks*512 > 2<<20 {
		t.Errorf("the log takes %d bytes", st.Blocks*512)
	}
}
