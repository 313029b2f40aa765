package jail_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/osthread"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

const (
	mapperVariable = "WARREN_TEST_MAPPER"
	mapperThread   = "mapper"
	mapperPages    = 3
	pageBytes      = 4096
)

func TestMemoryIsMadeReadOnlyAndItsProcessGoesOn(t *testing.T) {
	if os.Getenv(mapperVariable) != "" {
		testenv.Must(t, osthread.Disposable(runMapper))
		return
	}
	testenv.Root(t)
	program, err := os.Executable()
	testenv.Must(t, err)
	cmd := exec.Command(program, "-test.run=^"+t.Name()+"$")
	cmd.Dir, cmd.Env = t.TempDir(), []string{mapperVariable + "=1"}
	input, err := cmd.StdinPipe()
	testenv.Must(t, err)
	pipe, err := cmd.StdoutPipe()
	testenv.Must(t, err)
	testenv.Must(t, cmd.Start())
	defer input.Close()
	defer pipe.Close()
	output := bufio.NewReader(pipe)
	var address uint64
	_, err = fmt.Fscanln(output, &address)
	testenv.Must(t, err)
	p, err := jail.FindIn(cmd.Dir, os.Geteuid())
	testenv.Must(t, err)
	defer p.Release()
	defer p.Signal(unix.SIGKILL)
	writable := func() string {
		t.Helper()
		_, err := io.WriteString(input, "?")
		testenv.Must(t, err)
		answer, err := output.ReadString('\n')
		testenv.Must(t, err)
		return answer
	}

	ctx := t.Context()
	testenv.Fails(t, p.MakeReadOnly(ctx, "other", address, pageBytes), nil, `no thread named "other"`)
	testenv.Fails(t, p.MakeReadOnly(ctx, mapperThread, address+1, pageBytes), unix.EINVAL)
	testenv.Equal(t, "the pages after two failures", writable(), "[true true true]\n")

	testenv.Must(t, p.MakeReadOnly(ctx, mapperThread, address+pageBytes, pageBytes))
	testenv.Equal(t, "the pages", writable(), "[true false true]\n")

	// The disk's guard may have stopped a hypervisor at any time.
	p.Signal(unix.SIGSTOP)
	testenv.Eventually(t, "it has stopped", p.Stopped)
	testenv.Must(t, p.MakeReadOnly(ctx, mapperThread, address, pageBytes))
	testenv.Equal(t, "it is still stopped", p.Stopped(), true)
	p.Signal(unix.SIGCONT)
	testenv.Equal(t, "the pages after a stop", writable(), "[false false true]\n")

	testenv.Must(t, input.Close())
	<-p.Done()
	testenv.Equal(t, "its ending", p.Ending(), "exited with status 0")
}

// runMapper prints the address of some pages. Then, for each byte of its input, it says which of them can be written.
func runMapper() error {
	if err := os.WriteFile("/proc/thread-self/comm", []byte(mapperThread), 0); err != nil {
		return err
	}
	memory, err := unix.Mmap(-1, 0, mapperPages*pageBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	fmt.Println(uintptr(unsafe.Pointer(&memory[0])))
	for {
		n, err := unix.Read(0, make([]byte, 1))
		if n != 1 {
			return err
		}
		var writable [mapperPages]bool
		for i := range writable {
			// The kernel refuses to fill a read-only page, where a write of our own would be fatal.
			_, err := unix.Getcwd(memory[i*pageBytes:][:pageBytes])
			writable[i] = err == nil
		}
		fmt.Println(writable)
	}
}
