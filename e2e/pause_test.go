package e2e

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/loopfs"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/waypoint"
)

func (u *user) paused(sb warren.Sandbox) bool {
	u.t.Helper()
	now, err := u.Sandbox(u.t.Context(), sb.ID)
	must(u.t, err)
	return now.Paused && now.Status == warren.SandboxStopped
}

// damage changes the first byte of a file.
func damage(t *testing.T, path string) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	first := make([]byte, 1)
	_, err = f.ReadAt(first, 0)
	must(t, err)
	_, err = f.WriteAt([]byte{first[0] ^ 1}, 0)
	must(t, errors.Join(err, f.Close()))
}

func TestCapturesOutlastThePowerAndTheCaches(t *testing.T) {
	t.Parallel()
	n := nodeOn(t, "xfs", 3<<30)
	u := newUser(t, n)
	parent := u.create(client.SandboxSpec{})
	want := u.hold(parent, 24)
	// Three children share a merged file, which the fork didn't wait to sync.
	children := u.fork(parent, 3)
	sb := children[0]
	u.remove(parent, children[1], children[2])
	snapshot := u.capture(sb, client.CaptureSpec{Name: "kept", Memory: true})
	s := u.socket(sb, `{"type":"execute","command_id":"c","timeout_seconds":600,"command":"echo before; until [ -e /go ]; do sleep 0.2; done; echo after"}`)
	s.until("stdout")
	s.close()
	u.sh(sb, "echo unsynced >/file")
	must(t, u.PauseSandbox(t.Context(), sb.ID))
	testenv.Equal(t, "paused, with no process", []any{u.paused(sb), len(hypervisors(n))}, []any{true, 0})

	n.Signal(syscall.SIGKILL)
	must(t, loopfs.CutPower(n.DataDir()))
	must(t, errors.Join(os.RemoveAll(filepath.Join(n.FilesDir(), "templates")), os.RemoveAll(filepath.Join(n.FilesDir(), "boot"))))
	must(t, n.Start(t.Context()))
	testenv.Equal(t, "paused", u.paused(sb), true)
	s = u.socket(sb, `{"type":"reconnect","command_id":"c"}`)
	before := time.Now().Unix()
	if now, _ := strconv.ParseInt(u.sh(sb, "touch /go; date +%s"), 10, 64); now < before-5 || now > time.Now().Unix()+5 {
		t.Errorf("the guest's clock says %d and the host's %d", now, before)
	}
	testenv.Equal(t, "the command", []any{s.until("exit").ExitCode, s.stdout.String()}, []any{0, "before\nafter\n"})
	testenv.Equal(t, "memory and disk", []any{u.held(sb), u.sh(sb, "cat /file"), u.paused(sb)}, []any{want, "unsynced", false})
	testenv.Equal(t, "the snapshot", u.held(u.create(client.SandboxSpec{Snapshot: snapshot.ID})), want)
}

func TestPause(t *testing.T) {
	t.Parallel()
	n := commonNode(t)
	u := newUser(t, n)
	sb := u.create(client.SandboxSpec{Name: "napper", PreserveMemoryOnStop: true})
	want := u.hold(sb, 1)

	t.Run("is what any stop does with preserve_memory_on_stop", func(t *testing.T) {
		u := u.in(t)
		must(t, u.StopSandbox(t.Context(), sb.ID))
		testenv.Eventually(t, "it is paused", func() bool { return u.paused(sb) })
		must(t, u.PauseSandbox(t.Context(), sb.ID))
		_, err := u.UpdateSandbox(t.Context(), sb.ID, client.SandboxUpdate{IdleTTLSeconds: new(1), MemBytes: 256 << 20})
		must(t, err)
		testenv.Equal(t, "after a stop", u.held(sb), want)
		testenv.Eventually(t, "it is idle and paused", func() bool { return u.paused(sb) })
		_, err = u.UpdateSandbox(t.Context(), sb.ID, client.SandboxUpdate{IdleTTLSeconds: new(0)})
		must(t, err)
		_, err = u.StartSandbox(t.Context(), sb.ID)
		must(t, err)
		testenv.Equal(t, "after idling, at its old size", u.ask(sb, `zlib.crc32(data), os.sysconf("SC_PHYS_PAGES") > 1 << 18`), "("+want+", True)")
	})

	t.Run("refuses damaged memory by name, and the disk still boots", func(t *testing.T) {
		u := u.in(t)
		u.sh(sb, "echo kept >/file")
		must(t, u.PauseSandbox(t.Context(), sb.ID))
		damage(t, filepath.Join(n.FilesDir(), "sandboxes", sb.ID, "saved/diff"))
		_, err := u.Run(t.Context(), sb.ID, client.Command{Line: "true"})
		fails(t, err, warren.ErrConflict, `"napper" is damaged`, `"diff"`, "restore_memory")
		_, err = u.BootSandbox(t.Context(), sb.ID)
		must(t, err)
		testenv.Equal(t, "its disk and new size", u.sh(sb, "cat /file; pgrep python3; echo $(($(getconf _PHYS_PAGES) < 1 << 16))"), "kept\n1")
	})

	t.Run("needs memory, and a sound disk to go with it", func(t *testing.T) {
		u := u.in(t)
		must(t, u.PauseSandbox(t.Context(), sb.ID))
		damage(t, filepath.Join(n.FilesDir(), "sandboxes", sb.ID, "saved/disk"))
		_, err := u.CaptureSnapshot(t.Context(), sb.ID, client.CaptureSpec{Name: "laundered"})
		fails(t, err, warren.ErrConflict, `"disk" doesn't match`, "may be damaged")
		_, err = u.BootSandbox(t.Context(), sb.ID)
		must(t, errors.Join(err, u.ShutDownSandbox(t.Context(), sb.ID)))
		fails(t, u.PauseSandbox(t.Context(), sb.ID), warren.ErrConflict, "no memory to keep")
		_, err = u.ForkSandbox(t.Context(), sb.ID, 1)
		fails(t, err, warren.ErrConflict, "start it first")
		u.expect("POST", prefix+"/boxes", `{"persistent":false,"preserve_memory_on_stop":true}`, 422, "persistent")
	})
}

func TestAShutdownOvertakesAPauseThatIsHeldUp(t *testing.T) {
	t.Parallel()
	n := ownNode(t, t.TempDir())
	u := newUser(t, n)
	sb := u.create(client.SandboxSpec{})
	u.sh(sb, "echo kept >/file; sleep 1000 &>/dev/null &")
	step := filepath.Join(n.Waypoints(), "sealed")
	must(t, os.WriteFile(step, nil, 0o600))
	paused := make(chan error, 1)
	go func() { paused <- u.PauseSandbox(t.Context(), sb.ID) }()
	testenv.Eventually(t, "the pause is held", func() bool { _, err := os.Stat(step + waypoint.HeldSuffix); return err == nil })
	must(t, errors.Join(u.ShutDownSandbox(t.Context(), sb.ID), os.Remove(step+waypoint.HeldSuffix)))
	fails(t, <-paused, warren.ErrConflict, "not paused")
	testenv.Equal(t, "its disk, and no process", u.sh(sb, "cat /file; pgrep sleep || true"), "kept")
}

func TestAPowerCutInMidPauseStartsTheWaitToDeleteAgain(t *testing.T) {
	t.Parallel()
	n := ownNode(t, t.TempDir(), "--pause-on-exit", "always")
	u := newUser(t, n)
	sb := u.create(client.SandboxSpec{})
	u.sh(sb, "echo kept >/file")
	release := holdAt(t, n, "paused", func() { _ = syscall.Kill(n.PID(), syscall.SIGTERM) })
	n.Signal(syscall.SIGKILL)
	for _, dir := range hypervisors(n) {
		pid, err := strconv.Atoi(filepath.Base(dir))
		must(t, errors.Join(err, syscall.Kill(pid, syscall.SIGKILL)))
	}
	testenv.Eventually(t, "its machine has ended", func() bool { return len(hypervisors(n)) == 0 })
	release()

	powered := time.Now()
	must(t, n.Start(t.Context()))
	sb = u.await(sb, "it says what it lost", func(sb warren.Sandbox) bool { return strings.Contains(sb.StatusMessage, "only its disk is kept") })
	if sb.StoppedAt.Before(powered) {
		t.Errorf("it counts as stopped since %s, and its host came back at %s", sb.StoppedAt, powered)
	}
	testenv.Equal(t, "its disk", u.sh(sb, "cat /file"), "kept")
}

func TestRequestsInAnyOrderLoseNoMemory(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	sb := u.create(client.SandboxSpec{PreserveMemoryOnStop: true})
	want := u.hold(sb, 1)
	var callers sync.WaitGroup
	for seed := range uint64(3) {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 12 {
				route := []string{"pause", "stop", "start", "start", "fork"}[random.IntN(5)]
				if r := u.call("POST", prefix+"/boxes/"+sb.ID+"/"+route, ""); r.status >= 300 && !strings.Contains(r.body, "a request woke") {
					t.Errorf("%s: %d %s", route, r.status, r.body)
				}
				time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
			}
		})
	}
	callers.Wait()
	all, err := u.Sandboxes(t.Context(), client.Filter{})
	must(t, err)
	for _, sb := range all {
		testenv.Equal(t, sb.Name, u.held(sb), want)
	}
}
