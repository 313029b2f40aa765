package e2e

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
	"github.com/warren-sandbox/warren/node/capacity"
)

const (
	diskFloor = 32 << 20
	// hogLine writes more than the disks of these tests have left.
	hogLine = "dd if=/dev/zero of=/hog bs=1M count=130 conv=fsync"
)

// tightDisk is a node on a small filesystem of its own.
type tightDisk struct {
	*nodeproc.Node
	t *testing.T
}

func newTightDisk(t *testing.T, kind string) tightDisk {
	t.Helper()
	return tightDisk{nodeOn(t, kind, 2<<30, "--min-free-disk", "32MiB"), t}
}

func (d tightDisk) free() int64 {
	_, free, _ := capacity.DiskSpace(d.DataDir())
	return free
}

// leave fills the disk with a file of the test's own, but for that many bytes.
func (d tightDisk) leave(bytes int64) {
	d.t.Helper()
	filler, err := os.CreateTemp(d.DataDir(), "filler-")
	must(d.t, err)
	defer filler.Close()
	must(d.t, unix.Syncfs(int(filler.Fd())))
	must(d.t, unix.Fallocate(int(filler.Fd()), 0, 0, d.free()-bytes))
}

func (d tightDisk) makeRoom() {
	d.t.Helper()
	fillers, _ := filepath.Glob(filepath.Join(d.DataDir(), "filler-*"))
	for _, path := range fillers {
		must(d.t, os.Remove(path))
	}
	top, err := os.Open(d.DataDir())
	must(d.t, err)
	defer top.Close()
	must(d.t, unix.Syncfs(int(top.Fd())))
}

// watchFloor returns what checks that the free space hasn't been under least since this call.
func (d tightDisk) watchFloor(least int64) (check func()) {
	ctx, stop := context.WithCancel(d.t.Context())
	var watcher sync.WaitGroup
	lowest := d.free()
	watcher.Go(func() {
		for ctx.Err() == nil {
			lowest = min(lowest, d.free())
			time.Sleep(5 * time.Millisecond)
		}
	})
	return func() {
		d.t.Helper()
		stop()
		watcher.Wait()
		if lowest < least {
			d.t.Errorf("the free space fell to %d bytes, which is under %d", lowest, least)
		}
	}
}

// hypervisorOf returns the pid of a sandbox's hypervisor.
func hypervisorOf(t *testing.T, n *nodeproc.Node, sb warren.Sandbox) int {
	t.Helper()
	for _, proc := range hypervisors(n) {
		root, _ := os.Readlink(proc + "/root")
		if strings.Contains(root, sb.ID) {
			pid, err := strconv.Atoi(filepath.Base(proc))
			must(t, err)
			return pid
		}
	}
	t.Fatalf("%s has no hypervisor", sb.Name)
	return 0
}

func isStopped(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return strings.Contains(string(status), "State:\tT")
}

// awaitShown returns the status message, once the sandbox has that status.
func (u *user) awaitShown(sb warren.Sandbox, status warren.SandboxStatus) string {
	u.t.Helper()
	testenv.Eventually(u.t, fmt.Sprintf("%s is %s", sb.Name, status), func() bool {
		var err error
		sb, err = u.Sandbox(u.t.Context(), sb.ID)
		must(u.t, err)
		return sb.Status == status
	})
	return sb.StatusMessage
}

// isUndamaged checks that a guest's kernel has seen no failed write.
func (u *user) isUndamaged(sb warren.Sandbox) {
	u.t.Helper()
	testenv.Equal(u.t, "the errors of "+sb.Name, u.sh(sb, "sync; dmesg | grep -E 'I/O error|EXT4-fs error' || true"), "")
}

// keepsAnUpload checks that a file that is uploaded now can be read back from the disk.
func (u *user) keepsAnUpload(sb warren.Sandbox, size int) {
	u.t.Helper()
	content := make([]byte, size)
	rand.Read(content)
	body := "--edge\r\nContent-Disposition: form-data; name=\"file\"; filename=\"f\"\r\n\r\n" + string(content) + "\r\n--edge--\r\n"
	r := u.call("POST", prefix+"/"+sb.ID+"/upload?path=/upload", body, "Content-Type", "multipart/form-data; boundary=edge")
	testenv.Equal(u.t, "the upload's status", r.status, 200)
	sum := u.sh(sb, "sync; echo 1 >/proc/sys/vm/drop_caches; sha256sum </upload")
	testenv.Equal(u.t, "the upload's digest", sum, fmt.Sprintf("%x  -", sha256.Sum256(content)))
}

func (u *user) shutDownAndAwait(sb warren.Sandbox) (message string) {
	u.t.Helper()
	u.call("POST", prefix+"/boxes/"+sb.ID+"/stop", `{"preserve_memory":false}`)
	testenv.Eventually(u.t, "its machine has ended", func() bool {
		machines, _ := filepath.Glob(filepath.Join(u.node.FilesDir(), "sandboxes", sb.ID, "machine-*"))
		return len(machines) == 0
	})
	return u.awaitShown(sb, warren.SandboxStopped)
}

func TestASandboxThatFillsTheDiskIsHeldAndItsNeighbourGoesOn(t *testing.T) {
	t.Parallel()
	d := newTightDisk(t, "ext4")
	greedy, other := newUser(t, d.Node), newUser(t, d.Node)
	hog, neighbour := greedy.create(client.SandboxSpec{}), other.create(client.SandboxSpec{})
	d.leave(diskFloor + 80<<20)
	checkFloor := d.watchFloor(diskFloor)

	_, err := greedy.Run(t.Context(), hog.ID, client.Command{Line: hogLine + " && touch /done"})
	fails(t, err, nil, "disk is full", "held")
	contains(t, greedy.awaitShown(hog, warren.SandboxUnreachable), "disk is full", "--min-free-disk", "lost nothing")
	greedy.expect("POST", prefix+"/"+hog.ID+"/execute", `{"command":"true"}`, 503, "disk is full")
	events, _, err := greedy.Events(t.Context(), client.EventQuery{Type: "sandbox.unreachable"})
	must(t, err)
	if !slices.ContainsFunc(events, func(e warren.Event) bool { return strings.Contains(e.Message, "disk is full") }) {
		t.Errorf("no event says why it is held: %+v", events)
	}
	other.keepsAnUpload(neighbour, 4<<20)
	other.isUndamaged(neighbour)

	d.Signal(syscall.SIGKILL)
	must(t, d.Start(t.Context()))
	greedy.expect("POST", prefix+"/"+hog.ID+"/execute", `{"command":"true"}`, 503, "disk is full")
	testenv.Equal(t, "the neighbour", other.status(neighbour), warren.SandboxReady)
	checkFloor()

	d.makeRoom()
	testenv.Equal(t, "its message", greedy.awaitShown(hog, warren.SandboxReady), "")
	testenv.Equal(t, "what it wrote", greedy.sh(hog, "until test -e /done; do sleep 0.2; done; stat -c %s /hog"), strconv.Itoa(130<<20))
	greedy.isUndamaged(hog)
}

func TestLongTheDiskIsGuardedWhileTheNodeIsDown(t *testing.T) {
	d := newTightDisk(t, "btrfs")
	u := newUser(t, d.Node)
	hog := u.create(client.SandboxSpec{})
	pid := hypervisorOf(t, d.Node, hog)
	d.leave(diskFloor + 80<<20)
	checkFloor := d.watchFloor(diskFloor)
	u.sh(hog, "echo kept >/kept; (sleep 2; "+hogLine+") &>/dev/null &")
	d.Signal(syscall.SIGKILL)
	testenv.Eventually(t, "the hog is held", func() bool { return isStopped(pid) || d.free() < diskFloor })
	checkFloor()
	must(t, d.Start(t.Context()))
	contains(t, u.awaitShown(hog, warren.SandboxUnreachable), "disk is full")

	// Its owner needs nobody's help to get it back.
	testenv.Equal(t, "what its stop lost", u.shutDownAndAwait(hog), "")
	testenv.Equal(t, "its file", u.sh(hog, "rm /hog; sync; cat /kept"), "kept")
	u.isUndamaged(hog)
}

func TestLongRewritesOfSharedBlocksAndBuildsAndImportsKeepTheFloor(t *testing.T) {
	d := newTightDisk(t, "xfs")
	u := newUser(t, d.Node)
	parent := u.create(client.SandboxSpec{})
	u.sh(parent, hogLine+"; echo 1 >/proc/sys/vm/drop_caches")
	child := u.fork(parent, 1)[0]
	d.leave(diskFloor + 80<<20)
	checkFloor := d.watchFloor(diskFloor)

	_, err := u.Run(t.Context(), child.ID, client.Command{Line: hogLine + ",notrunc"})
	fails(t, err, nil, "disk is full", "held")
	u.keepsAnUpload(parent, 4<<20)
	u.remove(child)
	testenv.Eventually(t, "its space is back", func() bool { return d.free() > diskFloor+64<<20 })

	d.leave(diskFloor + 64<<20)
	blueprint := warren.BlueprintSpec{Name: "hog", Setup: []warren.BlueprintStep{{Run: hogLine}}}
	_, err = u.ApplyBlueprint(t.Context(), blueprint, client.ApplyOptions{})
	fails(t, err, nil, "disk is full", "held")
	checkFloor()

	// The node's own writers are ended as they pass the floor, which a flag of this size lets a test see.
	const floor = 400 << 20
	d.makeRoom()
	must(t, d.Restart(t.Context(), "--min-free-disk", "400MiB"))
	d.leave(floor + 20<<20)
	layer := testimage.Gzip(t, testimage.File("large", strings.Repeat("x", 100<<20)))
	archive := testimage.DockerSave(t, map[string]v1.Image{"example.com/large:1": testimage.Image(t, v1.Config{}, layer)})
	_, err = u.ImportSnapshot(t.Context(), client.ImportSpec{Name: "large"}, strings.NewReader(string(archive)))
	fails(t, err, warren.ErrNoCapacity, "--min-free-disk")
	u.isUndamaged(parent)
}

func TestAFrozenHypervisorIsReportedAndLosesNothing(t *testing.T) {
	t.Parallel()
	n := commonNode(t)
	u := newUser(t, n)
	sb := u.create(client.SandboxSpec{})
	pid := hypervisorOf(t, n, sb)
	u.sh(sb, "echo memory >/dev/shm/kept")

	must(t, syscall.Kill(pid, syscall.SIGSTOP))
	contains(t, u.awaitShown(sb, warren.SandboxUnreachable), "hypervisor is frozen", strconv.Itoa(pid))
	u.expect("POST", prefix+"/"+sb.ID+"/execute", `{"command":"true"}`, 503, "hypervisor is frozen")
	must(t, syscall.Kill(pid, syscall.SIGCONT))
	u.awaitShown(sb, warren.SandboxReady)
	testenv.Equal(t, "its memory", u.sh(sb, "echo unsynced >/kept; cat /dev/shm/kept"), "memory")

	must(t, syscall.Kill(pid, syscall.SIGSTOP))
	_, err := u.Run(t.Context(), sb.ID, client.Command{Line: "true"})
	fails(t, err, nil, "hypervisor is frozen")
	testenv.Equal(t, "what its stop lost", u.shutDownAndAwait(sb), "")
	testenv.Equal(t, "its last write", u.sh(sb, "cat /kept"), "unsynced")

	must(t, syscall.Kill(hypervisorOf(t, n, sb), syscall.SIGSTOP))
	u.remove(sb)
}

func TestLongAHungHypervisorIsReportedAndCanBeStopped(t *testing.T) {
	t.Parallel()
	n := commonNode(t)
	u := newUser(t, n)
	sb := u.create(client.SandboxSpec{})
	u.sh(sb, "echo synced >/kept; sync")
	hang(t, hypervisorOf(t, n, sb))

	_, err := u.Run(t.Context(), sb.ID, client.Command{Line: "true"})
	fails(t, err, nil, "hypervisor is frozen", "hasn't answered")
	contains(t, u.awaitShown(sb, warren.SandboxUnreachable), "hasn't answered")
	contains(t, u.shutDownAndAwait(sb), "last writes may be lost", "frozen")
	testenv.Equal(t, "its file", u.sh(sb, "cat /kept"), "synced")
}

// hang keeps every thread of a process from running, with no signal, until it is killed.
func hang(t *testing.T, pid int) {
	t.Helper()
	tasks, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	must(t, err)
	for _, task := range tasks {
		tid, _ := strconv.Atoi(task.Name())
		traced := make(chan error)
		go func() {
			// The thread stays the tracer until this goroutine ends.
			runtime.LockOSThread()
			err := unix.PtraceSeize(tid)
			if err == nil {
				err = unix.PtraceInterrupt(tid)
			}
			traced <- err
			var status unix.WaitStatus
			for err == nil && !status.Signaled() || errors.Is(err, unix.EINTR) {
				_, err = unix.Wait4(tid, &status, unix.WALL, nil)
			}
		}()
		if err := <-traced; !errors.Is(err, unix.ESRCH) {
			must(t, err)
		}
	}
}
