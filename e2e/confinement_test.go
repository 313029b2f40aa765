package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAHostileSandboxLeavesItsNeighbourAndTheNodeAnswering(t *testing.T) {
	t.Parallel()
	n := nodeOn(t, "xfs", 3<<30)
	u := newUser(t, n)
	hostile, neighbour := u.create(client.SandboxSpec{}), u.create(client.SandboxSpec{})
	dir := filepath.Join(n.FilesDir(), "sandboxes", hostile.ID)
	must(t, n.ResetPeakMemory())
	before, err := n.PeakMemory()
	must(t, err)

	attack := func(line string) *socket {
		s := u.socket(hostile, fmt.Sprintf(`{"type":"execute","timeout_seconds":0,"command":%q}`, line))
		s.until("started")
		return s
	}
	attack("cat /dev/zero >/filler; echo full; while :; do cat /dev/zero >>/filler; done").until("stdout")
	testenv.Equal(t, "a memory hog's exit code", attack("exec tail /dev/zero").until("exit").ExitCode, 137)
	attack("while :; do tail /dev/zero; done")
	attack("yes >/dev/console")
	// One flood is read as fast as it comes, and one not at all.
	attack("yes")
	go u.Run(t.Context(), hostile.ID, client.Command{Line: "yes", Stdout: io.Discard}) //nolint:errcheck // It ends with its sandbox.
	attack("bomb() { bomb | bomb & }; bomb; sleep 1000")

	for i := range 5 {
		testenv.Equal(t, "the neighbour", u.sh(neighbour, fmt.Sprintf("echo %d >/file; sync; sleep 1; cat /file", i)), fmt.Sprint(i))
		u.expect("GET", "/readyz", "", 200)
	}
	testenv.Equal(t, "a new sandbox", u.sh(u.create(client.SandboxSpec{}), "echo up"), "up")

	after, err := n.PeakMemory()
	must(t, err)
	for what, bytes := range map[string][2]int64{
		"the node's memory grew by": {after - before, 64 << 20},
		"its disk takes":            {cowfs.Allocated(filepath.Join(dir, "disk")), hostile.FSCapacityBytes + 16<<20},
		"its console's log takes":   {cowfs.Allocated(filepath.Join(dir, "console.log")), 2 << 20},
	} {
		if bytes[0] > bytes[1] {
			t.Errorf("%s %d bytes", what, bytes[0])
		}
	}
	u.remove(hostile)
	testenv.Eventually(t, "it is gone", func() bool { return len(hypervisors(n)) == 2 })
}

// Only lower bounds are checked, which no slow machine can miss.
func TestCoreRatesAreCappedAndASandboxOutlastsItsHost(t *testing.T) {
	t.Parallel()
	n := ownNode(t, t.TempDir(), "--disk-rate", "1MiB", "--disk-iops", "50", "--egress-rate", "128KiB", "--pause-on-exit", "always")
	u, site := newUser(t, n), newHostName("large")
	world.Host(site, func(w http.ResponseWriter, r *http.Request) {
		if sent, _ := io.Copy(io.Discard, r.Body); sent == 0 {
			_, _ = w.Write(make([]byte, 768<<10))
		}
	})
	sb, resting := u.create(client.SandboxSpec{DeleteAfterStopSeconds: new(1)}), u.create(client.SandboxSpec{})
	recall := u.remember(sb)
	must(t, u.PauseSandbox(t.Context(), resting.ID))

	n.Signal(syscall.SIGTERM)
	testenv.Equal(t, "machines left", hypervisors(n), nil)
	time.Sleep(time.Second)
	// A node with no room for it yet must not take it for one that has been stopped for too long.
	n.Args = append(n.Args, "--min-free-disk", "1000TiB")
	must(t, n.Start(t.Context()))
	refused := u.await(sb, "the node has tried", func(sb warren.Sandbox) bool { return strings.Contains(sb.StatusMessage, "didn't start") })
	contains(t, refused.StatusMessage, "shutdown", "disk")
	// Nor may a node that fails to resume it.
	manifest := filepath.Join(n.FilesDir(), "sandboxes", sb.ID, "saved", "manifest.json")
	must(t, os.Rename(manifest, manifest+".away"))
	must(t, n.Restart(t.Context(), "--min-free-disk", "512MiB"))
	failed := u.await(sb, "it has failed", func(sb warren.Sandbox) bool { return sb.Status == warren.SandboxFailed })
	contains(t, failed.StatusMessage, "shutdown", "didn't start")
	time.Sleep(2 * time.Second)
	must(t, os.Rename(manifest+".away", manifest))
	must(t, n.Restart(t.Context()))
	testenv.Eventually(t, "it runs again with no request", func() bool { return u.status(sb) == warren.SandboxReady })
	testenv.Equal(t, "its message", u.look(sb).StatusMessage, "")
	testenv.Equal(t, "machines", len(hypervisors(n)), 1)
	testenv.Equal(t, "one that its user paused", u.paused(resting), true)
	recall(u)

	took := strings.Fields(u.sh(sb, `TIMEFORMAT=%R; exec 2>&1
		(time dd if=/dev/zero of=/file bs=256k count=28 oflag=direct status=none) &
		curl="curl -sf -o /dev/null -w %{time_total}\\n http://`+site+`"
		$curl & head -c 768k /dev/zero | $curl --data-binary @-; wait
		time dd if=/dev/zero of=/file bs=4k count=350 oflag=direct conv=notrunc status=none`))
	testenv.Equal(t, "times", len(took), 4)
	for _, text := range took {
		if seconds, _ := time.ParseDuration(text + "s"); seconds < 4500*time.Millisecond {
			t.Errorf("six seconds' worth of bytes or writes took %s s", text)
		}
	}
}
