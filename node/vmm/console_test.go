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

func TestLastWordsNameTheOopsBehindAPanic(t *testing.T) {
	const (
		warning = "[1.0] WARNING: CPU: 0 PID: 7\r\n[1.0] RIP: 0010:harmless+0x1/0x2\r\n"
		oops    = "[2.0] Oops: int3: 0000 [#1] SMP\r\n[2.0] CPU: 0\r\n[2.0] RIP: 0010:guilty+0x3/0x4\r\n[2.0] RIP: 0010:caller+0x5/0x6\r\n"
		end     = "[2.1] Kernel panic - not syncing: Fatal exception\r\n[2.1] Kernel Offset: disabled\r\n"
		last    = "[2.1] Kernel panic - not syncing: Fatal exception"
	)
	for printed, want := range map[string]string{
		warning + oops + end:                   "[2.0] Oops: int3: 0000 [#1] SMP | [2.0] RIP: 0010:guilty+0x3/0x4 | " + last,
		warning + end:                          last,
		oops + vmm.NotePrefix + "boot\n" + end: last,
	} {
		console := vmm.Console(filepath.Join(t.TempDir(), "log"))
		_, err := console.Write([]byte(printed))
		testenv.Must(t, err)
		testenv.Equal(t, "last words", console.LastWords(), "; its console ends with: "+want)
	}
}
