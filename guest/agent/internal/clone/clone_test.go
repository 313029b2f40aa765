package clone

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/testenv"
)

// idle is a workload whose processes wait for input, so it needs no freezing.
type idle struct {
	pids  []int
	thaws int
}

func (*idle) Freeze() error      { return nil }
func (w *idle) Thaw() error      { w.thaws++; return nil }
func (w *idle) Processes() []int { return w.pids }

// converse starts a program that answers each line with a line.
func converse(t *testing.T, argv ...string) (pid int, ask func(string) string) {
	t.Helper()
	if _, err := exec.LookPath(argv[0]); err != nil {
		testenv.Skip(t, argv[0])
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	testenv.Must(t, err)
	out, err := cmd.StdoutPipe()
	testenv.Must(t, err)
	testenv.Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	answers := bufio.NewReader(out)
	return cmd.Process.Pid, func(line string) string {
		t.Helper()
		_, err := io.WriteString(in, line+"\n")
		testenv.Must(t, err)
		answer, err := answers.ReadString('\n')
		testenv.Must(t, err)
		return strings.TrimSpace(answer)
	}
}

const pythonEvaluator = `
import mmap, ssl, sys
for line in sys.stdin:
    print(eval(line), flush=True)
`

func countGenerators(t *testing.T, pid int) (count int) {
	t.Helper()
	p, err := inspect(pid)
	testenv.Must(t, err)
	for _, m := range p.mappings {
		addresses, err := new(scanner).scan(pid, m, uint32(pid))
		testenv.Must(t, err)
		count += len(addresses)
	}
	return count
}

// OpenSSL writes its pid back only on its way to a new seed, so that shows that the field is the right one.
func TestOpenSSLTakesANewSeed(t *testing.T) {
	for name, c := range map[string]struct {
		argv []string
		draw string
	}{
		"as Python's library": {[]string{"python3", "-c", pythonEvaluator}, "ssl.RAND_bytes(16).hex()"},
		"linked into Node": {
			[]string{"node", "-e", `readline.createInterface({input: process.stdin}).on("line", (line) => console.log(eval(line)))`},
			`require("crypto").randomBytes(16).toString("hex")`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			pid, ask := converse(t, c.argv...)
			ask(c.draw)
			_, err := Prepare(&idle{pids: []int{pid}})
			testenv.Must(t, err)
			testenv.Equal(t, "generators that would keep their seed", countGenerators(t, pid), 0)
			testenv.Equal(t, "digits drawn", len(ask(c.draw)), 32)
			testenv.Equal(t, "generators that took a seed: the one used, and its parent", countGenerators(t, pid), 2)
		})
	}
}

func TestOnlyMarkedPagesAreWipedAndOnlyInAClone(t *testing.T) {
	pid, ask := converse(t, "python3", "-c", pythonEvaluator)
	ask(fmt.Sprintf("(kept := mmap.mmap(-1, 4096, mmap.MAP_PRIVATE)), (marked := mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)).madvise(%d)",
		unix.MADV_WIPEONFORK))
	ask(fmt.Sprintf("marked.madvise(%d)", unix.MADV_NOHUGEPAGE))
	ask("kept.__setitem__(0, 1), marked.__setitem__(0, 2), marked.__setitem__(-1, 3)")
	const look = "kept[0], marked[0], marked[-1]"

	plan, err := Prepare(&idle{pids: []int{pid}})
	testenv.Must(t, err)
	testenv.Equal(t, "the original", ask(look), "(1, 2, 3)")
	var size uint64
	for _, s := range plan.wipes[0].spans {
		size += s.size()
	}
	if size > 64*pageSize {
		t.Errorf("a clone would write %d bytes to wipe two pages", size)
	}
	testenv.Must(t, plan.Wipe())
	testenv.Equal(t, "a clone", ask(look), "(1, 0, 0)")
}

func TestAThreadThatMayBeUsingAMarkedPageGetsToRunOn(t *testing.T) {
	pid, ask := converse(t, "python3", "-c", pythonEvaluator)
	ask(fmt.Sprintf("(marked := mmap.mmap(-1, 4096, mmap.MAP_PRIVATE)).madvise(%d), marked.write(b'x')", unix.MADV_WIPEONFORK))
	nudges := func() int {
		load := &idle{pids: []int{pid}}
		_, err := Prepare(load)
		testenv.Must(t, err)
		return load.thaws
	}
	testenv.Eventually(t, "a process that waits is left frozen", func() bool { return nudges() == 0 })
	ask("print(flush=True), all(iter(lambda: 1, 0))")
	testenv.Eventually(t, "one that never waits is given up on", func() bool { return nudges() == maxNudges })
}

func TestAProcessThatHasEndedIsPassedOver(t *testing.T) {
	const noProcess = math.MaxInt32
	_, err := Prepare(&idle{pids: []int{noProcess}})
	testenv.Must(t, err)
	testenv.Must(t, Plan{wipes: []wipe{{noProcess, []span{{0, pageSize}}}}}.Wipe())
}

func TestAGeneratorIsFoundWhereverItLiesAndNothingElseIs(t *testing.T) {
	const pid, size = 77, 4 * scanBytes
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, unix.Munmap(memory)) })
	start := uint64(uintptr(unsafe.Pointer(&memory[0])))
	whole := mapping{span: span{start, start + size}, pages: size / pageSize}
	put := func(offset int, value uint64) { binary.NativeEndian.PutUint64(memory[offset:], value) }

	dice := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		// Everything around it is made of a generator's values, but for its strength.
		for offset := 0; offset < size; offset += 8 {
			put(offset, []uint64{0, pid, 32, maxRequest, math.MaxInt32}[dice.IntN(5)])
		}
		// It lies near where one read ends and the next begins.
		at := scanBytes*(1+dice.IntN(3)) + 8*(dice.IntN(40)-20)
		forkID := at + []int{atForkID3, atForkID111}[dice.IntN(2)]
		put(at+atForkID3, 0)
		put(forkID, pid)
		put(at+atStrength, 256)
		put(at, maxRequest)
		put(at+atMinEntropyLen, 32)
		for _, field := range []int{atMaxEntropyLen, atMaxPersLen, atMaxAdinLen} {
			put(at+field, math.MaxInt32)
		}
		found, err := new(scanner).scan(os.Getpid(), whole, pid)
		testenv.Must(t, err)
		testenv.Equal(t, "what was found", found, []uint64{start + uint64(forkID)})
	}
}
