package e2e

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// The tests named TestCore also run on Cloud Hypervisor in `make test-lab`.

func TestCoreSandboxesAreClonesWithTheirOwnIdentity(t *testing.T) {
	n := commonNode(t)
	u := newUser(t, n)
	leavesNothing(t, n, "from create to delete", func(t *testing.T) {
		u := u.in(t)
		const facts = "cat /proc/sys/kernel/hostname /etc/machine-id /proc/sys/kernel/random/uuid"
		a, b := u.create(client.SandboxSpec{Name: "Left_One"}), u.create(client.SandboxSpec{Name: "right"})
		left, right := strings.Split(u.sh(a, facts), "\n"), strings.Split(u.sh(b, facts), "\n")
		testenv.Equal(t, "names", []string{left[0], right[0], left[1]}, []string{"left-one", "right", strings.ReplaceAll(a.ID, "-", "")})
		if left[2] == right[2] {
			t.Error("two clones gave the same random bytes")
		}
		testenv.Equal(t, "the shape", a.Shape, warren.Shape{VCPUs: 1, MemBytes: 2 << 30, FSCapacityBytes: 16 << 30})
		console, _, err := u.Console(t.Context(), a.ID, 0)
		must(t, err)
		contains(t, string(console), "restoring a template")

		data := make([]byte, 8<<20)
		_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
		must(t, u.Upload(t.Context(), a.ID, "/srv/blob", bytes.NewReader(data), client.UploadOptions{}))
		u.sh(b, "test ! -e /srv/blob")

		// The write is never synced, and the download has to wake the sandbox.
		must(t, u.StopSandbox(t.Context(), a.ID))
		testenv.Equal(t, "status", u.status(a), warren.SandboxStopped)
		f, err := u.Download(t.Context(), a.ID, "/srv/blob")
		must(t, err)
		got, err := io.ReadAll(f)
		must(t, errors.Join(err, f.Close()))
		if !bytes.Equal(got, data) {
			t.Error("the file changed across a stop")
		}
		must(t, errors.Join(u.DeleteSandbox(t.Context(), a.ID), u.DeleteSandbox(t.Context(), b.ID)))
	})
}

func TestCoreCommandsOutliveTheNode(t *testing.T) {
	n := commonNode(t)
	u := newUser(t, n)
	sb := u.create(client.SandboxSpec{})
	for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		stdout, w := io.Pipe()
		gate := "/tmp/gate" + strconv.Itoa(int(sig))
		p, err := u.Start(t.Context(), sb.ID, client.Command{Line: "echo before; until [ -e " + gate + " ]; do sleep 0.2; done; echo after; exit 7", Stdout: w})
		must(t, err)
		lines := bufio.NewScanner(stdout)
		lines.Scan()
		machines := hypervisors(n)

		n.Signal(sig)
		testenv.Equal(t, "machines with no node", hypervisors(n), machines)
		must(t, n.Start(t.Context()))
		testenv.Equal(t, "status", u.status(sb), warren.SandboxReady)
		u.sh(sb, "touch "+gate)
		lines.Scan()
		testenv.Equal(t, "the next line", lines.Text(), "after")
		code, err := p.Wait()
		must(t, err)
		testenv.Equal(t, "exit code", code, 7)
		testenv.Equal(t, "machines after adoption", hypervisors(n), machines)
	}
}

func TestRestartSettlesWhatWasInFlight(t *testing.T) {
	n := commonNode(t)
	u := newUser(t, n)
	before := hypervisors(n)
	lost := u.create(client.SandboxSpec{})
	u.sh(lost, "echo synced >/kept; sync")
	victim := slices.DeleteFunc(hypervisors(n), func(p string) bool { return slices.Contains(before, p) })[0]
	booting := u.create(client.SandboxSpec{ColdBoot: true, NoWait: true})
	testenv.Eventually(t, "its machine has started", func() bool { return len(hypervisors(n)) == len(before)+2 })

	n.Signal(syscall.SIGKILL)
	pid, _ := strconv.Atoi(filepath.Base(victim))
	must(t, syscall.Kill(pid, syscall.SIGKILL))
	must(t, n.Start(t.Context()))

	testenv.Eventually(t, "the lost machine is reported", func() bool { return u.status(lost) == warren.SandboxStopped })
	testenv.Equal(t, "the file", u.sh(lost, "cat /kept"), "synced")
	testenv.Equal(t, "the sandbox that was booting", u.sh(booting, "echo up"), "up")
	testenv.Equal(t, "machines", len(hypervisors(n)), len(before)+2)
}

func TestIdleSandboxesStopAndThenGo(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	sb := u.create(client.SandboxSpec{IdleTTLSeconds: new(0)})
	// Nobody is attached to this command, and it still counts as activity.
	conn := u.socket(sb, `{"type":"execute","command":"sleep 8; echo finished >/done","timeout_seconds":0}`)
	conn.until("started")
	conn.close()
	_, err := u.UpdateSandbox(t.Context(), sb.ID, client.SandboxUpdate{IdleTTLSeconds: new(2)})
	must(t, err)
	testenv.Eventually(t, "it has stopped", func() bool { return u.status(sb) == warren.SandboxStopped })
	testenv.Equal(t, "what the command left", u.sh(sb, "cat /done"), "finished")

	_, err = u.UpdateSandbox(t.Context(), sb.ID, client.SandboxUpdate{DeleteAfterStopSeconds: new(1)})
	must(t, err)
	testenv.Eventually(t, "it is deleted", func() bool { return u.status(sb) == "" })
}

func TestAResizeWaitsForTheNextStart(t *testing.T) {
	u := newUser(t, commonNode(t))
	// The lab has one processor.
	sb, vcpus := u.create(client.SandboxSpec{}), min(runtime.NumCPU(), 2)
	_, err := u.UpdateSandbox(t.Context(), sb.ID, client.SandboxUpdate{VCPUs: vcpus, MemBytes: 512 << 20, FSCapacityBytes: 32 << 30})
	must(t, err)
	const size = `echo $(nproc) $(($(df --output=size / | tail -1) >> 24)) $(($(grep MemTotal /proc/meminfo | tr -dc 0-9) >> 19))`
	testenv.Equal(t, "before", u.sh(sb, size), "1 0 3")
	must(t, u.StopSandbox(t.Context(), sb.ID))
	testenv.Equal(t, "after", u.sh(sb, size), fmt.Sprint(vcpus, " 1 0"))
}

func TestASandboxThatIsNotPersistentDropsItsWrites(t *testing.T) {
	u := newUser(t, commonNode(t))
	sb := u.create(client.SandboxSpec{Persistent: new(false)})
	u.sh(sb, "touch /dropped")
	must(t, u.StopSandbox(t.Context(), sb.ID))
	u.sh(sb, "test ! -e /dropped")
}

func TestCoreAGuestThatPanicsIsReportedAndCanBeWoken(t *testing.T) {
	u := newUser(t, commonNode(t))
	sb := u.create(client.SandboxSpec{Persistent: new(false)})
	_, err := u.Run(t.Context(), sb.ID, client.Command{Line: "sleep 1; echo c >/proc/sysrq-trigger"})
	fails(t, err, nil, "stopped while the command ran")
	if strings.Contains(u.node.Log(), `"guest stopped answering" sandbox=`+sb.ID) {
		t.Error("the command's client was left waiting for a machine that had ended")
	}
	u.expect("GET", prefix+"/boxes/"+sb.ID+"/status", "", 200, "Kernel panic")
	// It isn't persistent, and a command must not land on a blank machine unannounced.
	u.expect("POST", prefix+"/"+sb.ID+"/execute", `{"command":"true"}`, 409, "lost its files", "Kernel panic", "start it")
	_, err = u.StartSandbox(t.Context(), sb.ID)
	must(t, err)
	testenv.Equal(t, "output", u.sh(sb, "echo back"), "back")
}

func TestRequestsInAnyOrderLeaveASandboxSound(t *testing.T) {
	n := commonNode(t)
	u := newUser(t, n)
	leavesNothing(t, n, "start, stop and run at once", func(t *testing.T) {
		u := u.in(t)
		sb := u.create(client.SandboxSpec{Persistent: new(false)})
		var callers sync.WaitGroup
		for seed := range uint64(4) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for range 8 {
					time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
					route := []string{"/start", "/stop"}[random.IntN(2)]
					if r := u.call("POST", prefix+"/boxes/"+sb.ID+route, ""); r.status/100 != 2 {
						t.Errorf("%s: %d %s", route, r.status, r.body)
					}
				}
			})
		}
		callers.Wait()
		testenv.Equal(t, "output", u.sh(sb, "echo sound"), "sound")
		must(t, u.DeleteSandbox(t.Context(), sb.ID))
	})
}
