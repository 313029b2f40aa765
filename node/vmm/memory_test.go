package vmm_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/vmmtest"
)

// fill writes a file of that many MiB, in which no two pages are alike, and sum reads one.
const (
	fill = `python3 -Sc 'import os, sys
page = os.urandom(4088)
with open(sys.argv[1], "wb") as f:
    for i in range(int(sys.argv[2])): f.write(b"".join(page + (i << 8 | j).to_bytes(8, "big") for j in range(256)))' `
	sum = "md5sum /dev/shm/*"
)

// The guest has two regions, since a wrong offset in the second corrupts it silently.
func TestDriverMovesAGuestsMemory(t *testing.T) {
	b := vmmtest.New(t)
	shape := warren.Shape{VCPUs: 1, MemBytes: 3<<30 + 160<<20, FSCapacityBytes: 256 << 20}
	clone := b.Template(t, b.Run(t, b.Spec(t, vmm.TemplateBoot, shape), "template"))
	g := b.Run(t, clone(), "parent")
	want := g.Sh(t, fill+"/dev/shm/kept 80; "+sum)
	own := func(g *vmmtest.Guest) int { return ownMiB(t, g, "Anonymous") }

	t.Run("fresh memory is in huge pages", func(t *testing.T) {
		if strings.Contains(read(t, "/sys/kernel/mm/transparent_hugepage/enabled"), "[never]") {
			t.Skip("the host has no huge pages")
		}
		if huge := ownMiB(t, g, "AnonHugePages"); huge < 40 {
			t.Errorf("%d MiB are in huge pages, of %d that it has written", huge, own(g))
		}
	})

	t.Run("what a guest has freed is taken back, and not saved", func(t *testing.T) {
		g.Sh(t, fill+"/dev/shm/freed 96; rm /dev/shm/freed")
		before := own(g)
		spec := b.CaptureWith(t, g, func(saving *vmm.Saving) {
			request := wire.HoldFree{MemBytes: shape.MemBytes, Wanted: saving.DirtyBlocks()}
			testenv.Must(t, g.Agent.HoldFree(t.Context(), request, func(held wire.Blocks) error { return saving.Discard(t.Context(), held) }))
			testenv.Must(t, g.Pause(t.Context()))
			testenv.Must(t, saving.Copy(t.Context(), func(int64) error { return nil }))
		})()
		if saved := spec.Saved.Diff.Bytes() >> 20; saved > 140 || own(g) > 140 {
			t.Errorf("of its %d MiB, %d were saved and it has kept %d", before, saved, own(g))
		}
		for _, each := range []*vmmtest.Guest{g, b.Run(t, spec, "child")} {
			testenv.Equal(t, "its data and its pool", each.Sh(t, sum+"; cat /proc/sys/vm/nr_hugepages"), want+"\n0")
		}
	})

	t.Run("a parent moves onto the memory that its clones share", func(t *testing.T) {
		shared := b.CaptureWith(t, g, func(saving *vmm.Saving) {
			testenv.Must(t, g.Pause(t.Context()))
			testenv.Must(t, saving.Share(t.Context(), func(int64, ...string) error { return nil }))
			testenv.Equal(t, "the MiB that the parent has kept", own(g), 0)
		})
		testenv.Equal(t, "the diff", shared().Saved.Diff, nil)
		changed := g.Sh(t, "echo changed | dd of=/dev/shm/kept conv=notrunc status=none; "+fill+"/dev/shm/later 8; "+sum)
		testenv.Equal(t, "a child's data", b.Run(t, shared(), "child").Sh(t, sum), want)
		want = changed

		later := b.Capture(t, g)()
		if saved := later.Saved.Diff.Bytes() >> 20; saved > 60 {
			t.Errorf("its next capture took %d MiB", saved)
		}
		testenv.Equal(t, "the data in that", b.Run(t, later, "later").Sh(t, sum), want)
	})
}

func TestDriverSavesAGuestWhoseMoveWasCutShort(t *testing.T) {
	b := vmmtest.New(t)
	g := b.Run(t, b.Spec(t, vmm.ColdBoot, vmmtest.Small), "parent")
	want := g.Sh(t, fill+"/dev/shm/kept 16; "+sum)
	origin := filepath.Join(g.Spec.Dir, "origin", vmm.MemoryFile)
	testenv.Must(t, os.Link(origin, origin+".first"))
	b.CaptureWith(t, g, func(saving *vmm.Saving) {
		testenv.Must(t, g.Pause(t.Context()))
		testenv.Must(t, saving.Share(t.Context(), func(int64, ...string) error { return nil }))
	})
	cutShort := func() (next string) {
		work := filepath.Join(g.Spec.Dir, vmm.WorkDir, vmm.MemoryFile)
		testenv.Must(t, os.Rename(work, work+"-next"))
		testenv.Must(t, os.Remove(origin))
		testenv.Must(t, os.Link(origin+".first", origin))
		return work + "-next"
	}

	cutShort()
	spec := b.Capture(t, g)()
	testenv.Equal(t, "the move is finished first", spec.Saved.Diff.Bytes() < 32<<20, true)
	testenv.Equal(t, "a child's data", b.Run(t, spec, "child").Sh(t, sum), want)

	testenv.Must(t, os.Remove(cutShort()))
	spec = b.Capture(t, g)()
	testenv.Equal(t, "the bytes that are saved if that can't be done", spec.Saved.Diff.Bytes(), vmmtest.Small.MemBytes)
	testenv.Equal(t, "that child's data", b.Run(t, spec, "child").Sh(t, sum), want)
}

func TestDriverGuestsKeepAReserveDuringAHoldAndEndItWhenThawed(t *testing.T) {
	b := vmmtest.New(t)
	g := b.Run(t, b.Spec(t, vmm.ColdBoot, vmmtest.Small), "held")
	var all wire.Blocks
	for block := range int(vmmtest.Small.MemBytes / wire.BlockBytes) {
		all.Add(block)
	}
	const reclaims = "grep -E '^(oom_kill|pgsteal_direct|pgsteal_kswapd) ' /proc/vmstat"
	before := g.Sh(t, reclaims)
	testenv.Must(t, g.Agent.Freeze(t.Context(), wire.Never))
	ctx, hangUp := context.WithCancel(t.Context())
	err := g.Agent.HoldFree(ctx, wire.HoldFree{MemBytes: vmmtest.Small.MemBytes, Wanted: all}, func(held wire.Blocks) error {
		testenv.Equal(t, "it holds some", held.Len() > 10, true)
		hangUp()
		time.Sleep(100 * time.Millisecond)
		return nil
	})
	testenv.Fails(t, err, context.Canceled)
	testenv.Must(t, g.Agent.Thaw(t.Context()))
	testenv.Equal(t, "its pool, and what it has reclaimed", g.Sh(t, "cat /proc/sys/vm/nr_hugepages; "+reclaims), "0\n"+before)
}

// ownMiB sums a field of smaps over the guest's memory.
func ownMiB(t *testing.T, g *vmmtest.Guest, field string) int {
	t.Helper()
	places, err := vmm.GuestMemory(g.PID(), g.Shape().MemBytes)
	testenv.Must(t, err)
	total := 0
	mappings := regexp.MustCompile(`(?ms)^([0-9a-f]+)-.*?^` + field + `:\s+(\d+)`)
	for _, mapping := range mappings.FindAllStringSubmatch(read(t, fmt.Sprintf("/proc/%d/smaps", g.PID())), -1) {
		var start, kib int64
		_, _ = fmt.Sscanf(mapping[1]+" "+mapping[2], "%x %d", &start, &kib)
		for address, length := range places {
			if address <= start && start < address+length {
				total += int(kib)
			}
		}
	}
	return total >> 10
}
