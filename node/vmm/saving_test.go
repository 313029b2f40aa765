package vmm_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/vmmtest"
)

const (
	pageBytes = 4096
	// roundsPerClone is odd, so that clones come from each kind of round in turn.
	roundsPerClone = 5
)

var kernelFault = regexp.MustCompile(`(WARNING|BUG|Oops): .*`)

// Each round captures a busy guest, and compares the capture with all of the paused machine's
// memory and disk. Every few rounds a clone of the capture takes over, and its load goes on
// checking its own data. WARREN_TEST_ROUNDS sets how many rounds there are.
func TestCapturesMissNoPage(t *testing.T) {
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("WARREN_TEST_ROUNDS"), "6"))
	if err != nil || rounds < 1 {
		t.Fatal("WARREN_TEST_ROUNDS must be a number above zero")
	}
	b := vmmtest.New(t)
	shape := warren.Shape{VCPUs: min(2, runtime.NumCPU()), MemBytes: 256 << 20, FSCapacityBytes: 32 << 20}
	parent := b.Run(t, b.Spec(t, vmm.TemplateBoot, shape), "parent")
	// A warning from before any capture is none of this test's business.
	t.Logf("warnings at boot: %q", kernelFault.FindAllString(parent.Sh(t, "dmesg --read-clear"), -1))
	parent.Sh(t, "cat >/dev/shm/load.py <<'END'\n"+read(t, "testdata/load.py")+"END")
	g := newBusyGuest(t, b.Run(t, b.Template(t, parent)(), "busy"))
	g.Sh(t, "touch /dev/shm/wrong; python3 /dev/shm/load.py "+wire.HostIP+" 7 &>>/dev/shm/wrong &")

	memory := make([]byte, shape.MemBytes)
	var (
		last             cowfs.Diff
		dirty, givenBack int64
	)
	for i := range rounds {
		g.awaitLoad(t)
		r := round{number: i, freeze: i&1 == 0, readFirst: i&2 != 0, dir: filepath.Join(b.Dir, fmt.Sprint("capture-", i))}
		saved := r.capture(t, g.Guest, memory)
		t.Logf("capture %d matches, with %d MiB dirty", i, saved.Diff.Bytes()>>20)
		dirty += saved.Diff.Bytes()
		givenBack += pagesOnlyIn(last, saved.Diff)
		last = saved.Diff

		if (i+1)%roundsPerClone == 0 {
			g.end(t)
			spec := vmm.Spec{
				Dir: r.dir + ".clone", Origin: vmm.Clone, Template: r.dir, Saved: &saved, Shape: shape,
				Root: b.Root, Disk: r.dir + ".disk", Console: vmm.Console(r.dir + ".log"),
			}
			testenv.Must(t, os.Rename(filepath.Join(r.dir, vmm.DiskFile), spec.Disk))
			g = newBusyGuest(t, b.Run(t, spec, "busy"))
		}
		testenv.Must(t, os.RemoveAll(r.dir))
	}
	g.awaitLoad(t)
	g.end(t)
	t.Logf("%s %s: %d captures of %d MiB on average, %d clones, and %d pages given back between captures",
		b.Name, b.Version, rounds, dirty/int64(rounds)>>20, rounds/roundsPerClone, givenBack)
}

// round is one capture.
type round struct {
	number int
	// freeze does as the node does. Without it, the pause comes amid the guest's disk requests.
	freeze bool
	// readFirst also reads the machine before the capture, to catch a write during it. The
	// other rounds capture straight after the pause, when a late write is likeliest.
	readFirst bool
	dir       string
}

// capture leaves the guest running, and the capture in r.dir. It reads the guest's memory into the buffer.
func (r round) capture(t *testing.T, g *vmmtest.Guest, memory []byte) vmm.Saved {
	t.Helper()
	ctx, disk := t.Context(), filepath.Join(r.dir, vmm.DiskFile)
	testenv.Must(t, os.Mkdir(r.dir, 0o700))
	saving, err := g.BeginSaving(r.dir)
	testenv.Must(t, err)
	defer saving.Close()
	if r.freeze {
		testenv.Must(t, g.Agent.Freeze(ctx, wire.Never))
	}
	stopSending := sendDatagrams(t, g)
	defer stopSending()
	testenv.Must(t, g.Pause(ctx))

	var firstDisk []byte
	if r.readFirst {
		firstDisk = readFile(t, g.Spec.Disk)
		readMemory(t, g, memory)
	}
	testenv.Must(t, saving.Copy(ctx, func(int64) error { return nil }))
	testenv.Must(t, cowfs.Clone(ctx, g.Spec.Disk, disk))
	testenv.Must(t, saving.Finish(ctx))

	captured := mapPrivately(t, filepath.Join(r.dir, vmm.MemoryFile))
	defer func() { testenv.Must(t, unix.Munmap(captured)) }()
	saved, _ := saving.Result()
	testenv.Must(t, saved.Diff.Lay(ctx, filepath.Join(r.dir, vmm.DiffFile), captured))
	capturedDisk := readFile(t, disk)
	if r.readFirst {
		r.compare(t, "memory before it", captured, memory)
		r.compare(t, "disk before it", capturedDisk, firstDisk)
	}
	readMemory(t, g, memory)
	r.compare(t, "memory after it", captured, memory)
	r.compare(t, "disk after it", capturedDisk, readFile(t, g.Spec.Disk))

	testenv.Must(t, g.Resume(ctx))
	if r.freeze {
		testenv.Must(t, g.Agent.Thaw(ctx))
	}
	return saved
}

func (r round) compare(t *testing.T, what string, captured, actual []byte) {
	t.Helper()
	if bytes.Equal(captured, actual) {
		return
	}
	testenv.Equal(t, "the size of the "+what, len(actual), len(captured))
	var pages []int
	for start := 0; start < len(actual); start += pageBytes {
		end := min(start+pageBytes, len(actual))
		if !bytes.Equal(captured[start:end], actual[start:end]) {
			pages = append(pages, start)
		}
	}
	t.Fatalf("capture %d (frozen: %t) differs from the paused %s in %d pages, first at %#x",
		r.number, r.freeze, what, len(pages), pages[:min(len(pages), 8)])
}

// readMemory copies all of a guest's memory. It shares no code with a capture, and never looks at pagemap.
func readMemory(t *testing.T, g *vmmtest.Guest, into []byte) {
	t.Helper()
	// A hypervisor may be given the memory file as part of its saved state.
	mappings := regexp.MustCompile(`(?m)^.*/vm/(` + vmm.MemoryFile + `|` + vmm.StateDir + `/\S+)( \(deleted\))?$`)
	// Each of its parts begins with a mapping of the file, and has all the rest at the same distance from it.
	starts := map[int]int{}
	for _, line := range mappings.FindAllString(read(t, fmt.Sprintf("/proc/%d/maps", g.PID())), -1) {
		var start, end, offset int
		_, err := fmt.Sscanf(line, "%x-%x rw-p %x", &start, &end, &offset)
		testenv.Must(t, err)
		starts[offset] = start
	}
	offsets := append(slices.Sorted(maps.Keys(starts)), len(into))
	total := 0
	for i, offset := range offsets[:len(starts)] {
		part := into[offset:offsets[i+1]]
		local := []unix.Iovec{{Base: &part[0], Len: uint64(len(part))}}
		n, err := unix.ProcessVMReadv(g.PID(), local, []unix.RemoteIovec{{Base: uintptr(starts[offset]), Len: len(part)}}, 0)
		testenv.Must(t, err)
		total += n
	}
	testenv.Equal(t, "the bytes of memory that were read", total, len(into))
}

// image is a private mapping of a memory file, as a clone has.
type image []byte

func (m image) WriteAt(p []byte, offset int64) (int, error) { return copy(m[offset:], p), nil }

func mapPrivately(t *testing.T, path string) image {
	t.Helper()
	f, err := os.Open(path)
	testenv.Must(t, err)
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	testenv.Must(t, err)
	mapped, err := unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE)
	testenv.Must(t, err)
	return mapped
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	testenv.Must(t, err)
	return data
}

// pagesOnlyIn counts the pages that one diff has and another lacks.
func pagesOnlyIn(one, other cowfs.Diff) int64 {
	only := one.Bytes()
	for _, a := range one {
		for _, b := range other {
			only -= max(0, min(a.Offset+a.Length, b.Offset+b.Length)-max(a.Offset, b.Offset))
		}
	}
	return only / pageBytes
}

// busyGuest is a guest with the host's end of its network load.
type busyGuest struct {
	*vmmtest.Guest
	echoed  atomic.Int64
	serving sync.WaitGroup
}

func newBusyGuest(t *testing.T, guest *vmmtest.Guest) *busyGuest {
	t.Helper()
	g := &busyGuest{Guest: guest}
	sockets, err := g.Sockets()
	testenv.Must(t, err)
	g.serving.Go(func() { g.echo(sockets.TCP) })
	t.Cleanup(func() {
		sockets.Close()
		g.serving.Wait()
		if t.Failed() {
			t.Log(g.Spec.Console.LastWords())
		}
	})
	return g
}

// echo serves until the listener is closed.
func (g *busyGuest) echo(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		// A guest that is gone never hangs up.
		defer conn.Close()
		g.serving.Go(func() {
			for {
				n, err := io.CopyN(conn, conn, pageBytes)
				g.echoed.Add(n)
				if err != nil {
					return
				}
			}
		})
	}
}

// sendDatagrams keeps packets coming to a guest that is frozen or paused, which TCP wouldn't.
// A steady stream would leave an emulated guest time for nothing else.
func sendDatagrams(t *testing.T, g *vmmtest.Guest) (stop func()) {
	t.Helper()
	sockets, err := g.Sockets()
	testenv.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var sending sync.WaitGroup
	sending.Go(func() {
		discard := &net.UDPAddr{IP: net.ParseIP(wire.GuestIP), Port: 9}
		packet := make([]byte, 1400)
		// The gaps grow, so that packets come thickest around the pause, and go on coming after it.
		for gap := 100 * time.Microsecond; vmm.Sleep(ctx, gap) == nil; gap += gap / 16 {
			_, _ = rand.Read(packet)
			if _, err := sockets.DNS.WriteToUDP(packet, discard); err != nil {
				t.Errorf("send the guest a datagram: %v", err)
				return
			}
		}
	})
	return func() {
		cancel()
		sending.Wait()
	}
}

// awaitLoad returns once the guest has been seen to use both its network and its disk.
func (g *busyGuest) awaitLoad(t *testing.T) {
	t.Helper()
	const enough = 64 << 10
	echoed, written := g.echoed.Load(), g.written(t)
	testenv.Eventually(t, "the guest uses its network", func() bool { return ended(g.Machine) || g.echoed.Load() > echoed+enough })
	testenv.Eventually(t, "the guest uses its disk", func() bool { return ended(g.Machine) || g.written(t).After(written) })
	if ended(g.Machine) {
		t.Fatal(g.Ending())
	}
}

// written is when the hypervisor last wrote to the guest's disk.
func (g *busyGuest) written(t *testing.T) time.Time {
	t.Helper()
	info, err := os.Stat(g.Spec.Disk)
	testenv.Must(t, err)
	return info.ModTime()
}

// end checks that neither the load nor the guest's kernel has met a fault, and destroys the machine.
func (g *busyGuest) end(t *testing.T) {
	t.Helper()
	testenv.Equal(t, "the load's complaints", g.Sh(t, "cat /dev/shm/wrong"), "")
	if log := g.Sh(t, "dmesg"); kernelFault.MatchString(log) {
		t.Errorf("the guest's kernel met a fault:\n%s", log)
	}
	testenv.Must(t, g.Destroy(t.Context()))
	testenv.Must(t, os.Remove(g.Spec.Disk))
}
