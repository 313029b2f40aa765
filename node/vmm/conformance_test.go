package vmm_test

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/cloudhypervisor"
	"github.com/warren-sandbox/warren/node/vmm/vmmtest"
)

// TestDriver is the suite that every driver passes. WARREN_TEST_VMM picks the driver.
func TestDriver(t *testing.T) {
	b := vmmtest.New(t)
	t.Logf("%s %s, with roots on %s; %s", b.Name, b.Version, b.RootDevice.On(b.Traits), b.Methods)
	parent := b.Run(t, b.Spec(t, vmm.TemplateBoot, vmmtest.Small), "parent")
	parent.Sh(t, "echo disk >/on-disk; echo memory >/dev/shm/in-memory; head -c 8M /dev/urandom >/dev/shm/zeroed; sleep 1000 & echo $! >/sleeper")
	clone := b.Template(t, parent)

	t.Run("clones keep the template's processes, memory and disk, and then diverge", func(t *testing.T) {
		spec := clone()
		before := digestOf(t, filepath.Join(spec.Template, vmm.MemoryFile))
		one, two := b.Run(t, spec, "one"), b.Run(t, clone(), "two")
		one.Sh(t, "echo changed | tee /on-disk /dev/shm/in-memory; kill $(cat /sleeper); sync")
		testenv.Equal(t, "the other clone", two.Sh(t, "cat /on-disk /dev/shm/in-memory /proc/$(cat /sleeper)/comm /etc/hostname"), "disk\nmemory\nsleep\ntwo")
		testenv.Equal(t, "the template's memory", digestOf(t, filepath.Join(spec.Template, vmm.MemoryFile)), before)
		if private := kib(t, two.PID(), "Anonymous"); private > 100<<10 {
			t.Errorf("an idle clone of a 256 MiB guest has %d KiB of memory to itself", private)
		}
	})

	t.Run("a clone has its template's hot pages before it runs, and its programs have the usual timers", func(t *testing.T) {
		var written [2]cowfs.Diff
		for i := range written {
			g := b.Run(t, clone(), "trial")
			g.Sh(t, "echo changed >/dev/shm/in-memory; python3 -Sc pass")
			var err error
			written[i], err = g.DirtyPages()
			testenv.Must(t, err)
		}
		spec := clone()
		before, err := b.Run(t, clone(), "cold").DirtyPages()
		testenv.Must(t, err)
		testenv.Must(t, vmm.SaveHotPages(spec.Template, written[0], written[1]))
		defer os.Remove(filepath.Join(spec.Template, "hot"))
		g := b.Run(t, spec, "hot")
		after, err := g.DirtyPages()
		testenv.Must(t, err)
		if after.Bytes() < before.Bytes()+512<<10 {
			t.Errorf("it has %d bytes of its own, and had %d with no hot pages", after.Bytes(), before.Bytes())
		}
		testenv.Equal(t, "its data and its slack", g.Sh(t, "cat /dev/shm/in-memory /proc/self/timerslack_ns"), "memory\n50000")
	})

	t.Run("a clone maps its memory by the best method that its hypervisor has", func(t *testing.T) {
		g := b.Run(t, clone(), "mapped")
		want := "/vm/memory\n"
		if _, methods, _ := cloudhypervisor.Parts(b.Driver); methods.CopyOnWrite {
			want = "/vm/state/memory-ranges\n"
		}
		testenv.Contains(t, read(t, fmt.Sprintf("/proc/%d/maps", g.PID())), want)
	})

	t.Run("a clone's core scheduling is its node's choice", func(t *testing.T) {
		if !b.Isolates {
			t.Skip(b.Name, "has no core scheduling")
		}
		defer func() { b.Settings.ShareCores = false }()
		spec := clone
		for _, mode := range []string{"Off", "Vm"} {
			b.Settings.ShareCores = mode == "Off"
			g := b.Run(t, spec(), "scheduled")
			testenv.Contains(t, read(t, fmt.Sprintf("/proc/%d/cwd/state/config.json", g.PID())), `"core_scheduling":"`+mode+`"`)
			spec = b.Capture(t, g)
		}
	})

	t.Run("no machine is saved before it is old enough", func(t *testing.T) {
		began := time.Now()
		m, err := b.Start(t.Context(), b.Spec(t, vmm.TemplateBoot, vmmtest.Small))
		testenv.Must(t, err)
		defer func() { testenv.Must(t, m.Destroy(t.Context())) }()
		testenv.Must(t, m.SaveTemplate(t.Context(), t.TempDir()))
		if age := time.Since(began); age < vmm.MinAge {
			t.Errorf("it was saved within %s of its start", age)
		}
	})

	t.Run("clones have their own random bytes and the right time", func(t *testing.T) {
		seen := map[string]bool{}
		for range 4 {
			g := b.Run(t, clone(), "clone")
			before := time.Now().Unix()
			random, now, _ := strings.Cut(g.Sh(t, "cat /proc/sys/kernel/random/uuid; date +%s"), "\n")
			if seconds, _ := strconv.ParseInt(now, 10, 64); seconds < before-5 || seconds > time.Now().Unix()+5 {
				t.Errorf("the guest's clock says %s and the host's %d", now, before)
			}
			seen[random] = true
			testenv.Must(t, g.Destroy(t.Context()))
		}
		testenv.Equal(t, "different values", len(seen), 4)
	})

	t.Run("a capture holds only dirty pages, zeroed ones too, and its clock stands still", func(t *testing.T) {
		g := b.Run(t, clone(), "captured")
		const sum = "md5sum </dev/shm/zeroed"
		g.Sh(t, "dd if=/dev/zero of=/dev/shm/zeroed bs=1M count=8 conv=notrunc")
		want := g.Sh(t, sum)
		captured := b.Capture(t, g)
		saved, before := time.Now(), uptime(t, g)
		g.Sh(t, "echo later >/dev/shm/zeroed")
		spec := captured()
		if dirty := spec.Saved.Diff.Bytes(); dirty < 8<<20 || dirty > 48<<20 {
			t.Errorf("%d bytes were dirty", dirty)
		}
		// As a backup would, this makes holes of the zeros.
		diff := filepath.Join(spec.Template, vmm.DiffFile)
		testenv.Must(t, errors.Join(exec.Command("cp", "--sparse=always", diff, diff+".new").Run(), os.Rename(diff+".new", diff)))
		time.Sleep(time.Until(saved.Add(5 * time.Second)))
		restored := time.Now()
		child := b.Run(t, spec, "child")
		if ran := uptime(t, child) - before; ran > time.Since(restored).Seconds()+1 {
			t.Errorf("the guest's monotonic clock moved by %.1f s in %s of running", ran, time.Since(restored))
		}
		testenv.Equal(t, "the child", child.Sh(t, sum), want)
		testenv.Equal(t, "the grandchild", b.Run(t, b.Capture(t, child)(), "grandchild").Sh(t, sum), want)
	})

	t.Run("every thread of a clone is jailed", func(t *testing.T) {
		g := b.Run(t, clone(), "jailed")
		proc := fmt.Sprintf("/proc/%d", g.PID())
		threads, _ := filepath.Glob(proc + "/task/*/status")
		for _, path := range threads {
			status, err := os.ReadFile(path)
			if err != nil {
				continue
			}
			testenv.Contains(t, string(status), "NoNewPrivs:\t1", "Seccomp:\t2", "CapEff:\t0000000000000000", "CapPrm:\t0000000000000000")
			if !regexp.MustCompile(`Uid:(\t\d{10}){4}`).Match(status) {
				t.Errorf("%s has no uid of its own", path)
			}
		}
		for _, ns := range []string{"net", "mnt", "pid", "ipc"} {
			theirs, err := os.Readlink(proc + "/ns/" + ns)
			if ours, _ := os.Readlink("/proc/self/ns/" + ns); err != nil || theirs == ours {
				t.Errorf("it has no %s namespace of its own: %v", ns, err)
			}
		}
		if _, err := os.Stat(proc + "/root/etc/passwd"); err == nil {
			t.Error("it sees the host's files")
		}
		testenv.Contains(t, read(t, proc+"/cgroup"), "/warren-")
		testenv.Equal(t, "its threads were found", len(threads) > 1, true)
		// Whatever has a name elsewhere too, but for its own disk, is shared.
		testenv.Must(t, filepath.Walk(proc+"/cwd/", func(path string, info os.FileInfo, err error) error {
			if err != nil || info.IsDir() || info.Name() == vmm.DiskFile || info.Name() == vmm.MemoryFile && !b.Isolates {
				return err
			}
			if st := info.Sys().(*syscall.Stat_t); st.Nlink > 1 && (st.Uid != 0 || st.Mode&0o022 != 0) {
				t.Errorf("it can write to %s, which is shared", path)
			}
			return nil
		}))
		testenv.Equal(t, "its links", regexp.MustCompile(`\w+:`).FindAllString(read(t, proc+"/net/dev"), -1), []string{"lo:", "tap0:"})
		// One claims every address for the node's sockets, and the other leads to the guest. Neither has a gateway.
		testenv.Equal(t, "its routes", regexp.MustCompile(`(?m)^\w+\t\w{8}\t\w{8}`).FindAllString(read(t, proc+"/net/route"), -1),
			[]string{"tap0\t00000000\t00000000", "tap0\t000000C0\t00000000"})
	})

	t.Run("a hypervisor owns no directory once it runs, and after a save", func(t *testing.T) {
		g := b.Run(t, clone(), "sealed")
		check := func() {
			for _, dir := range []string{".", vmm.StateDir} {
				info, err := os.Stat(fmt.Sprintf("/proc/%d/cwd/%s", g.PID(), dir))
				testenv.Must(t, err)
				if info.Sys().(*syscall.Stat_t).Uid != 0 || info.Mode()&0o022 != 0 {
					t.Errorf("it can make files in %s", dir)
				}
			}
		}
		check()
		b.Capture(t, g)
		check()
	})

	t.Run("a paused machine is silent, and is adopted and resumed", func(t *testing.T) {
		g := b.Run(t, clone(), "adopted")
		testenv.Must(t, g.Pause(t.Context()))
		testenv.Must(t, g.Pause(t.Context()))
		brief, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		_, err := g.Agent.Hello(brief)
		testenv.Fails(t, err, context.DeadlineExceeded)

		pid := g.PID()
		g.Release()
		g.Machine, err = b.Adopt(t.Context(), g.Spec.Dir, g.Spec.Console)
		testenv.Must(t, err)
		testenv.Equal(t, "pid", g.PID(), pid)
		g.Agent = client.New(g.Dial)
		testenv.Must(t, g.Resume(t.Context()))
		testenv.Must(t, g.Resume(t.Context()))
		g.Sh(t, "echo heard after adoption >/dev/console")
		testenv.Eventually(t, "the console has the line", func() bool { return strings.Contains(g.Spec.Console.LastWords(), "heard after adoption") })
	})

	for name, keys := range map[string]string{"power-off": "o", "restart": "b", "panic": "c"} {
		t.Run("a guest's "+name+" ends its machine", func(t *testing.T) {
			spec := clone()
			if keys == "o" && b.Name == drivers.QEMU {
				// QEMU saves no state for virtio-pmem, so a clone's last flush of it never ends.
				spec.Origin = vmm.ColdBoot
			}
			g := b.Run(t, spec, "ending")
			g.Sh(t, "(sleep 1; echo "+keys+" >/proc/sysrq-trigger) &>/dev/null &")
			defer func() {
				if t.Failed() {
					t.Log(spec.Console.LastWords())
				}
			}()
			testenv.Eventually(t, "the machine has ended", func() bool { return ended(g.Machine) })
			if keys == "c" {
				testenv.Contains(t, g.Ending().Error(), "Kernel panic")
			}
		})
	}

	t.Run("a disk boots again, larger, whatever the guest wrote at its ends", func(t *testing.T) {
		g := b.Run(t, clone(), "first")
		g.Sh(t, `echo kept >/kept; printf 'QFI\xfb\0\0\0\3' | dd of=/dev/vda conv=fsync; cat /dev/zero >/filler || true`)
		testenv.Must(t, g.Agent.Shutdown(t.Context()))
		testenv.Must(t, g.Destroy(t.Context()))

		spec := g.Spec
		spec.Origin, spec.Shape.MemBytes = vmm.ColdBoot, 128<<20
		testenv.Must(t, cowfs.ReadyDisk(spec.Disk, 1<<30))
		g = b.Run(t, spec, "second")
		testenv.Equal(t, "the file", g.Sh(t, "cat /kept | tee /dev/shm/kept"), "kept")
		testenv.Equal(t, "a clone of a cold boot", b.Run(t, b.Capture(t, g)(), "third").Sh(t, "cat /dev/shm/kept"), "kept")
		if free, _ := strconv.Atoi(g.Sh(t, "df -m --output=avail / | tail -1")); free < 700 {
			t.Errorf("%d MiB are free after growing a full disk by 768 MiB", free)
		}
	})

	t.Run("a failed start says why and leaves nothing", func(t *testing.T) {
		spec := clone()
		spec.Template = t.TempDir()
		testenv.Must(t, os.Mkdir(filepath.Join(spec.Template, vmm.StateDir), 0o755))
		for _, name := range []string{vmm.MemoryFile, "state/config.json", "state/state.json", "state/memory-ranges"} {
			testenv.Must(t, os.WriteFile(filepath.Join(spec.Template, name), nil, 0o444))
		}
		_, err := b.Start(t.Context(), spec)
		testenv.Fails(t, err, warren.ErrBootFailed, b.Name)
		if _, err := os.Stat(spec.Dir); err == nil {
			t.Error("its directory is still there")
		}
	})
}

// Above 3 GiB a guest's memory is in two parts, and a wrong offset corrupts it silently.
func TestDriverClonesALargeGuestWithABlockRoot(t *testing.T) {
	b := vmmtest.New(t)
	spec := b.Spec(t, vmm.TemplateBoot, warren.Shape{VCPUs: 2, MemBytes: 4 << 30, FSCapacityBytes: 256 << 20})
	// A root that is large for the guest's memory goes on a block device.
	b.Root = filepath.Join(b.Dir, "large")
	testenv.Must(t, cowfs.Clone(t.Context(), spec.Root, b.Root))
	testenv.Must(t, os.Truncate(b.Root, 17<<30))
	testenv.Must(t, os.Chmod(b.Root, 0o444))
	spec.Root = b.Root

	parent := b.Run(t, spec, "parent")
	want := parent.Sh(t, "head -c 16M /dev/urandom >/dev/shm/data; md5sum /dev/shm/data")
	g := b.Run(t, b.Template(t, parent)(), "clone")
	testenv.Equal(t, "the checksum", g.Sh(t, "md5sum /dev/shm/data"), want)
	testenv.Equal(t, "processors and root", g.Sh(t, "nproc; cat /sys/block/vdb/ro"), "2\n1")

	want = g.Sh(t, "head -c 16M /dev/urandom >/dev/shm/more; md5sum /dev/shm/data /dev/shm/more")
	spec = b.Capture(t, g)()
	if diff := spec.Saved.Diff; diff[0].Offset >= 2<<30 || diff[len(diff)-1].Offset < 3<<30 {
		t.Errorf("the diff runs from %#x to %#x, and misses a part of memory", diff[0].Offset, diff[len(diff)-1].Offset)
	}
	testenv.Equal(t, "a capture's checksums", b.Run(t, spec, "captured").Sh(t, "md5sum /dev/shm/data /dev/shm/more"), want)
}

func uptime(t *testing.T, g *vmmtest.Guest) float64 {
	t.Helper()
	seconds, err := strconv.ParseFloat(g.Sh(t, "cut -d' ' -f1 /proc/uptime"), 64)
	testenv.Must(t, err)
	return seconds
}

func ended(m *vmm.Machine) bool {
	select {
	case <-m.Done():
		return true
	default:
		return false
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	testenv.Must(t, err)
	return string(data)
}

func digestOf(t *testing.T, path string) uint32 {
	t.Helper()
	f, err := os.Open(path)
	testenv.Must(t, err)
	defer f.Close()
	sum := crc32.NewIEEE()
	_, err = io.Copy(sum, f)
	testenv.Must(t, err)
	return sum.Sum32()
}

func kib(t *testing.T, pid int, field string) int {
	t.Helper()
	n, err := strconv.Atoi(regexp.MustCompile(field + `:\s+(\d+)`).FindStringSubmatch(read(t, fmt.Sprintf("/proc/%d/smaps_rollup", pid)))[1])
	testenv.Must(t, err)
	return n
}
