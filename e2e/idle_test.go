package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func (u *user) setIdleTTL(sb warren.Sandbox, seconds int) {
	u.t.Helper()
	_, err := u.UpdateSandbox(u.t.Context(), sb.ID, client.SandboxUpdate{IdleTTLSeconds: &seconds})
	must(u.t, err)
}

// idle returns once a sandbox has been paused for being idle. It won't be again.
func (u *user) idle(sb warren.Sandbox) {
	u.t.Helper()
	u.setIdleTTL(sb, 1)
	u.await(sb, "it has gone idle", func(sb warren.Sandbox) bool { return sb.Status == warren.SandboxStopped })
	u.setIdleTTL(sb, 0)
	testenv.Eventually(u.t, "it is paused", func() bool { return u.paused(sb) })
}

func TestCoreAnIdleSandboxIsPausedAndLosesNothing(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	for _, persistent := range []bool{true, false} {
		t.Run(fmt.Sprint("persistent is ", persistent), func(t *testing.T) {
			u := u.in(t)
			sb := u.create(client.SandboxSpec{Persistent: &persistent})
			testenv.Equal(t, "its timers", []int{sb.IdleTTLSeconds, sb.DeleteAfterStopSeconds}, []int{600, 0})
			recall := u.remember(sb)
			u.idle(sb)
			recall(u)

			// A stop does what it would have done to the running sandbox.
			u.idle(sb)
			must(t, u.StopSandbox(t.Context(), sb.ID))
			testenv.Equal(t, "paused, after a stop", u.paused(sb), false)
			if !persistent {
				u.sh(sb, "test ! -e /kept")
			}
		})
	}
}

func TestASandboxThatWorksInTheBackgroundIsNotIdle(t *testing.T) {
	t.Parallel()
	u, host := newUser(t, commonNode(t)), newSite("polled")
	// The last two take less processor time than an idle guest is allowed.
	for name, work := range map[string]string{
		"processor": "sum(range(1000))",
		"disk":      "os.write(log, b'x'); os.fsync(log); time.sleep(1)",
		"traffic":   "server.send(b'x'); time.sleep(1)",
	} {
		t.Run(name, func(t *testing.T) {
			u := u.in(t)
			sb := u.create(client.SandboxSpec{IdleTTLSeconds: new(0)})
			u.sh(sb, fmt.Sprintf(`cat >/job.py <<'END'
import os, socket, time
log = os.open("/log", os.O_CREAT | os.O_WRONLY)
server = socket.create_connection(("%s", 80))
server.send(b"POST / HTTP/1.1\r\nX-Slow: ")
if os.fork():
    os._exit(0)
end = time.monotonic() + 7
while time.monotonic() < end:
    %s
open("/done", "w").close()
END
python3 /job.py &>/dev/null; sync`, host.name, work))
			u.setIdleTTL(sb, 3)
			u.await(sb, "it has gone idle", func(sb warren.Sandbox) bool { return sb.Status == warren.SandboxStopped })
			u.setIdleTTL(sb, 0)
			testenv.Equal(t, "the job had ended by then", u.sh(sb, `test -e /done && echo yes; true`), "yes")
		})
	}
}

func TestTheOperatorSetsTheDefaultTimers(t *testing.T) {
	t.Parallel()
	n := ownNode(t, t.TempDir(), "--default-idle-ttl", "0", "--default-delete-after", "36h")
	must(t, n.AwaitReady(t.Context()))
	u := newUser(t, n)
	sb := decode[warren.Sandbox](t, u.cli().ok("run", "--json"))
	testenv.Equal(t, "a sandbox's timers", []int{sb.IdleTTLSeconds, sb.DeleteAfterStopSeconds}, []int{0, 36 * 3600})

	_, err := u.UpdateSandbox(t.Context(), sb.ID, client.SandboxUpdate{DeleteAfterStopSeconds: new(60)})
	must(t, err)
	const capture = `{"name":"brief","include_memory":true,"shared":true,"include":["lifecycle"]}`
	shared := decode[warren.Snapshot](t, u.expect("POST", prefix+"/boxes/"+sb.ID+"/snapshot", capture, 201).body)
	_, err = u.WaitSnapshot(t.Context(), shared.ID, nil)
	must(t, err)
	spec := client.SandboxSpec{Snapshot: shared.ID}
	testenv.Equal(t, "the timer that its owner's snapshot carries", u.create(spec).DeleteAfterStopSeconds, 60)
	testenv.Equal(t, "another user's, from that snapshot", newUser(t, n).create(spec).DeleteAfterStopSeconds, 36*3600)
}

func TestLongAnIdlePauseThatFailsLeavesTheSandboxRunning(t *testing.T) {
	t.Parallel()
	n := nodeOn(t, "ext4", 3<<30)
	u := newUser(t, n)
	sb := u.create(client.SandboxSpec{IdleTTLSeconds: new(0)})
	recall := u.remember(sb)
	u.sh(sb, "sync")
	free := fillDisk(t, n.DataDir(), 400<<20)
	u.setIdleTTL(sb, 1)
	u.awaitEvent(sb, "sandbox.ready", "can't be paused, so it keeps running")
	u.setIdleTTL(sb, 0)
	free()
	recall(u)
}

func TestLongCheckpointsDoNotKeepASandboxFromGoingIdle(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	a := f.add("a")
	f.add("b")
	f.settle()
	u := newUser(t, a.Node)
	sb := u.create(client.SandboxSpec{Node: "a", MemBytes: 256 << 20, FailoverCheckpointSeconds: 5, IdleTTLSeconds: new(0)})
	recall := u.remember(sb)
	u.sh(sb, "sync")
	u.await(sb, "it has a checkpoint", func(sb warren.Sandbox) bool { return !sb.CheckpointAt.IsZero() })
	u.setIdleTTL(sb, 20)
	u.await(sb, "it has gone idle", func(sb warren.Sandbox) bool { return sb.Paused })
	recall(u)
}

func TestLongACommandRunsWheneverInAPauseItArrives(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	sb := u.create(client.SandboxSpec{IdleTTLSeconds: new(0)})
	recall := u.remember(sb)
	began := time.Now()
	must(t, u.PauseSandbox(t.Context(), sb.ID))
	onePause := time.Since(began)
	u.sh(sb, "true")

	// The requests to the guest and the hypervisor come early in a pause.
	const tries = 120
	for try := range tries {
		paused := make(chan error, 1)
		go func() { paused <- u.PauseSandbox(t.Context(), sb.ID) }()
		for u.status(sb) != warren.SandboxStopped {
			time.Sleep(time.Millisecond)
		}
		time.Sleep(onePause / 8 * time.Duration(try) / tries)
		testenv.Equal(t, "the output", u.sh(sb, "echo ran"), "ran")
		if err := <-paused; err != nil {
			fails(t, err, warren.ErrConflict, "woke")
		}
	}
	recall(u)
}
