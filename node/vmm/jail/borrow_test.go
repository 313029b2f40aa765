package jail_test

import (
	"bufio"
	"encoding/json"
	"errors"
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

// mapper is a process that says which of its pages can be written.
type mapper struct {
	*jail.Process
	address uint64
	input   io.WriteCloser
	output  *bufio.Reader
}

// TestHelperProcess is a mapper, or a borrower of one, in a process that another test has started.
func TestHelperProcess(t *testing.T) {
	switch order := os.Getenv(mapperVariable); order {
	case "":
		t.Skip("it is only for other tests to start")
	case "map":
		testenv.Must(t, osthread.Disposable(runMapper))
	default:
		dieWhileBorrowing(t, order)
	}
}

func helper(t *testing.T, order string) *exec.Cmd {
	t.Helper()
	program, err := os.Executable()
	testenv.Must(t, err)
	cmd := exec.Command(program, "-test.run=^TestHelperProcess$")
	cmd.Dir, cmd.Env = t.TempDir(), []string{mapperVariable + "=" + order}
	return cmd
}

func startMapper(t *testing.T) (m mapper) {
	t.Helper()
	testenv.Root(t)
	cmd := helper(t, "map")
	var err error
	m.input, err = cmd.StdinPipe()
	testenv.Must(t, err)
	pipe, err := cmd.StdoutPipe()
	testenv.Must(t, err)
	testenv.Must(t, cmd.Start())
	m.output = bufio.NewReader(pipe)
	_, err = fmt.Fscanln(m.output, &m.address)
	testenv.Must(t, err)
	m.Process, err = jail.FindIn(cmd.Dir, os.Geteuid())
	testenv.Must(t, err)
	t.Cleanup(func() {
		m.Signal(unix.SIGKILL)
		m.Release()
		_ = m.input.Close()
		_ = pipe.Close()
	})
	return m
}

func (m mapper) writable(t *testing.T) string {
	t.Helper()
	_, err := io.WriteString(m.input, "?")
	testenv.Must(t, err)
	answer, err := m.output.ReadString('\n')
	testenv.Must(t, err)
	return answer
}

func protect(address uint64) func(*jail.Thread) error {
	return func(t *jail.Thread) error {
		_, err := t.Call(unix.SYS_MPROTECT, address, pageBytes, unix.PROT_READ)
		return err
	}
}

func TestABorrowedThreadMakesCallsAndItsProcessGoesOn(t *testing.T) {
	for _, survives := range []bool{false, true} {
		ctx, m := t.Context(), startMapper(t)
		loan := jail.Loan{Thread: mapperThread, Survives: survives}
		testenv.Fails(t, m.Borrow(ctx, jail.Loan{Thread: "other"}, protect(m.address)), jail.ErrUntraced, `no thread named "other"`)
		testenv.Fails(t, m.Borrow(ctx, loan, protect(m.address+1)), unix.EINVAL)
		testenv.Equal(t, "the pages after two failures", m.writable(t), "[true true true]\n")

		testenv.Must(t, m.Borrow(ctx, loan, func(thread *jail.Thread) error {
			text, err := thread.Push([]byte("pushed\n"))
			if err == nil {
				_, err = thread.Call(unix.SYS_WRITE, 1, text, 7)
			}
			return errors.Join(err, protect(m.address+pageBytes)(thread))
		}))
		said, _ := m.output.ReadString('\n')
		testenv.Equal(t, "what it wrote", said, "pushed\n")
		testenv.Equal(t, "the pages", m.writable(t), "[true false true]\n")

		// The disk's guard may have stopped a hypervisor at any time.
		m.Signal(unix.SIGSTOP)
		testenv.Eventually(t, "it has stopped", m.Stopped)
		testenv.Must(t, m.Borrow(ctx, loan, protect(m.address)))
		testenv.Eventually(t, "it is still stopped", m.Stopped)
		m.Signal(unix.SIGCONT)
		testenv.Equal(t, "the pages after a stop", m.writable(t), "[false false true]\n")

		testenv.Must(t, m.input.Close())
		<-m.Done()
		testenv.Equal(t, "its ending", m.Ending(), "exited with status 0")
	}
}

func TestAProcessSurvivesItsBorrowerOnlyIfTheLoanSaysSo(t *testing.T) {
	for _, survives := range []bool{false, true} {
		m := startMapper(t)
		order, _ := json.Marshal(borrowOrder{m.Identity, m.address, survives})
		testenv.Fails(t, helper(t, string(order)).Run(), nil, "killed")
		if survives {
			testenv.Equal(t, "the pages", m.writable(t), "[false true true]\n")
			testenv.Must(t, m.Borrow(t.Context(), jail.Loan{Thread: mapperThread}, protect(m.address+pageBytes)))
			testenv.Equal(t, "the pages after a further loan", m.writable(t), "[false false true]\n")
			continue
		}
		<-m.Done()
		testenv.Equal(t, "its ending", m.Ending(), "was ended by SIGKILL")
	}
}

type borrowOrder struct {
	Process  jail.Identity
	Address  uint64
	Survives bool
}

func dieWhileBorrowing(t *testing.T, text string) {
	t.Helper()
	var order borrowOrder
	testenv.Must(t, json.Unmarshal([]byte(text), &order))
	p, err := jail.Find(order.Process)
	testenv.Must(t, err)
	testenv.Must(t, p.Borrow(t.Context(), jail.Loan{Thread: mapperThread, Survives: order.Survives}, func(thread *jail.Thread) error {
		testenv.Must(t, protect(order.Address)(thread))
		return unix.Kill(os.Getpid(), unix.SIGKILL)
	}))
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
