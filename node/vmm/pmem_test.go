package vmm_test

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/vmmtest"
)

func TestDriverColdReadsOfTheRootStayInThePageCache(t *testing.T) {
	b := vmmtest.New(t)
	spec := b.Spec(t, vmm.TemplateBoot, vmmtest.Small)
	plan, err := b.Plan(spec)
	testenv.Must(t, err)
	if !plan.RootOnPmem {
		t.Skip("the root is a block device, which is not mapped")
	}
	// A page in each MiB is read, so that the host's readahead for one doesn't warm the next.
	const readAcross = `python3 -c '
import os, zlib
device = os.open("/dev/pmem0", os.O_RDONLY)
offsets = range(0, os.lseek(device, 0, os.SEEK_END), 1 << 20)
print(zlib.crc32(b"".join(os.pread(device, 4096, offset) for offset in reversed(offsets))))'`
	readCold := func(g *vmmtest.Guest) string {
		t.Helper()
		evict(t, b.Root)
		sum := g.Sh(t, readAcross)
		if private := rootKiB(t, g, "Anonymous"); private != 0 {
			t.Errorf("reading made %d KiB of the root the machine's own, of %d KiB that it has mapped", private, rootKiB(t, g, "Rss"))
		}
		return sum
	}

	evict(t, b.Root)
	booted := b.Run(t, spec, "booted")
	want := readCold(booted)
	clone := b.Template(t, booted)
	g := b.Run(t, clone(), "clone")
	testenv.Equal(t, "what a clone reads", readCold(g), want)

	const overwrite = "dd if=/dev/urandom of=/dev/pmem0 bs=4k count=1 oflag=direct"
	output, _ := g.Try(t, overwrite)
	testenv.Contains(t, output, "Operation not permitted")
	if !b.Isolates {
		return
	}

	writer := b.Run(t, clone(), "writer")
	writer.Sh(t, "blockdev --setrw /dev/pmem0; (sleep 1; "+overwrite+") &>/dev/null &")
	testenv.Eventually(t, "the machine that insisted on writing has ended", func() bool { return ended(writer.Machine) })
	testenv.Contains(t, writer.Ending().Error(), "wrote to a /dev/pmem device")
	testenv.Equal(t, "what its sibling reads", g.Sh(t, readAcross), want)
}

// evict drops from the page cache all of a file that no process has mapped.
func evict(t *testing.T, path string) {
	t.Helper()
	f, err := os.Open(path)
	testenv.Must(t, err)
	defer f.Close()
	testenv.Must(t, f.Sync())
	testenv.Must(t, unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
}

// rootKiB returns a field of smaps for the hypervisor's mapping of the root.
func rootKiB(t *testing.T, g *vmmtest.Guest, field string) int {
	t.Helper()
	smaps := read(t, fmt.Sprintf("/proc/%d/smaps", g.PID()))
	found := regexp.MustCompile(`(?s)/vm/` + vmm.RootFile + `\n.*?\n` + field + `:\s+(\d+)`).FindStringSubmatch(smaps)
	if found == nil {
		t.Fatal("the hypervisor hasn't mapped the root")
	}
	n, err := strconv.Atoi(found[1])
	testenv.Must(t, err)
	return n
}
