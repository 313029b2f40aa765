package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

const day = 24 * 3600

// previousRelease returns the directory of the programs to upgrade from.
func previousRelease(t *testing.T) string {
	old := os.Getenv("WARREN_TEST_OLD_BIN")
	if old == "" {
		t.Skip("needs WARREN_TEST_OLD_BIN; run `sudo make test-upgrade FROM=REVISION`")
	}
	return old
}

func TestUpgradeOpensAllThatWasStored(t *testing.T) {
	ctx := t.Context()
	n := describeNode(t, t.TempDir(), small...)
	n.Bin = previousRelease(t)
	t.Cleanup(func() {
		must(t, n.Close())
		if t.Failed() {
			t.Log(n.Log())
		}
	})
	must(t, n.Start(ctx))
	u, site := newUser(t, n), newSite("api")
	token := u.secret("TOKEN", site.name)
	login := &warren.ProxyConfig{Rules: []warren.ProxyRule{bearerRule("TOKEN", site.name)}}
	running := u.create(client.SandboxSpec{ProxyConfig: login})
	paused := u.create(client.SandboxSpec{})
	stopped := u.create(client.SandboxSpec{DeleteAfterStopSeconds: new(7 * day)})
	recallRunning, recallPaused := u.remember(running), u.remember(paused)
	u.sh(paused, "echo in memory >/dev/shm/kept")
	u.sh(stopped, "echo on disk >/kept")
	capture := `{"name": "state", "include_memory": true, "include": ["lifecycle"]}`
	snapshot := decode[warren.Snapshot](t, u.expect("POST", prefix+"/boxes/"+paused.ID+"/snapshot", capture, 201).body)
	_, err := u.WaitSnapshot(ctx, snapshot.ID, nil)
	must(t, err)
	must(t, u.PauseSandbox(ctx, paused.ID))
	must(t, u.StopSandbox(ctx, stopped.ID))
	waiting := u.interpreter(asking("ask"))
	brief := u.interpreter(warren.InterpreterSpec{DeleteAfterIdleSeconds: new(7 * day)})
	waiting.eval(`var kept = 40; kept + await tools.ask()`)

	days := func() []int {
		return []int{
			u.look(running).DeleteAfterStopSeconds / day, u.look(paused).DeleteAfterStopSeconds / day, waiting.look().DeleteAfterIdleSeconds / day,
			u.look(stopped).DeleteAfterStopSeconds / day, brief.look().DeleteAfterIdleSeconds / day,
		}
	}
	if atCatalog7(running) {
		testenv.Equal(t, "three default timers and two chosen ones", days(), []int{14, 14, 30, 7, 7})
	}
	n.Bin = testenv.Bin(t)
	must(t, n.Restart(ctx))
	testenv.Equal(t, "the timers after the upgrade", days(), []int{0, 0, 0, 7, 7})

	statuses := []warren.SandboxStatus{u.status(running), u.status(paused), u.status(stopped)}
	testenv.Equal(t, "the sandboxes", statuses, []warren.SandboxStatus{warren.SandboxReady, warren.SandboxStopped, warren.SandboxStopped})
	recallRunning(u)
	recallPaused(u)
	testenv.Equal(t, "the stopped one's disk", u.sh(stopped, "cat /kept"), "on disk")
	clone := u.create(client.SandboxSpec{Snapshot: snapshot.ID})
	testenv.Equal(t, "the snapshot's memory", u.sh(clone, "cat /dev/shm/kept"), "in memory")
	testenv.Equal(t, "the timer that the snapshot carries", clone.DeleteAfterStopSeconds, 0)
	u.curl(running, "https://"+site.name+"/")
	testenv.Equal(t, "the secret", site.took(), []string{"/ Bearer " + token})
	ended(t, waiting.answer("call-1", `2`), `42`)

	_, err = u.UpdateSandbox(ctx, paused.ID, client.SandboxUpdate{DeleteAfterStopSeconds: new(14 * day)})
	must(t, err)
	must(t, n.Restart(ctx))
	testenv.Equal(t, "the timers once a user has chosen 14 days", days(), []int{0, 14, 0, 7, 7})
}

// atCatalog7 reports whether a sandbox with default settings was made by a release of catalog version 7 or less.
// Only those gave it a timer.
func atCatalog7(created warren.Sandbox) bool { return created.DeleteAfterStopSeconds != 0 }

// outages records when each node was restarting, to judge the requests that fail.
type outages struct {
	mu sync.Mutex
	// ended has when each node that has been restarted was ready again, or zero until it is.
	ended   map[*member]time.Time
	excused []string
}

func (o *outages) begin(m *member) (end func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ended == nil {
		o.ended = map[*member]time.Time{}
	}
	o.ended[m] = time.Time{}
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.ended[m] = time.Now()
	}
}

// excuse reports whether a request that began then may fail so. It must have overlapped the restart of a node, and:
//
//   - have been sent to that node, or to a sandbox on it; or
//   - be a create or a delete, and be told to try again, or that the node went away with the outcome unknown.
//
// No request may hang.
func (o *outages) excuse(began time.Time, via, owner *member, err error) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if errors.Is(err, context.DeadlineExceeded) {
		return false
	}
	explained := errors.Is(err, warren.ErrUnavailable) || strings.Contains(err.Error(), "may or may not")
	for m, ended := range o.ended {
		overlaps := ended.IsZero() || ended.After(began)
		if overlaps && (m == via || m == owner || owner == nil && explained) {
			o.excused = append(o.excused, fmt.Sprintf("through %s, while %s restarted: %v", via.name, m.name, err))
			return true
		}
	}
	return false
}

// hasStartupCommands reports whether the release in a directory is at catalog 9 or later.
func hasStartupCommands(t *testing.T, bin string) bool {
	help, err := exec.Command(filepath.Join(bin, "warren"), "run", "--help").Output()
	must(t, err)
	return strings.Contains(string(help), "--run-entrypoint")
}

func TestUpgradeRollsOneNodeAtATimeUnderLoad(t *testing.T) {
	old := previousRelease(t)
	f := newFleet(t)
	f.bin = old
	a, b, c := f.three()
	u := newUser(t, a.Node)
	through := []*user{u.via(a), u.via(b), u.via(c)}
	sleeper := u.create(client.SandboxSpec{Node: "a"})
	recall := u.remember(sleeper)
	snapshot := u.capture(sleeper, client.CaptureSpec{Name: "before", Memory: true})
	u.shelve(sleeper)

	load, stop := context.WithCancel(t.Context())
	defer stop()
	var (
		workers sync.WaitGroup
		tallies []*tally
		done    atomic.Int32
		outages outages
	)
	// Each turn goes through the next node, as a load balancer would send it. owner is nil for work that any node may get.
	work := func(owner *member, do func(context.Context, *user) error) {
		workers.Go(func() {
			for turn := 0; load.Err() == nil; turn++ {
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
				began := time.Now()
				err := do(ctx, through[turn%3])
				cancel()
				if err == nil {
					done.Add(1)
				} else if !outages.excuse(began, f.nodes[turn%3], owner, err) {
					t.Errorf("no restart explains this, sent through node %s at %s: %v", f.nodes[turn%3].name, began, err)
				}
				time.Sleep(300 * time.Millisecond)
			}
		})
	}
	for _, m := range f.nodes {
		c := &tally{Sandbox: u.create(client.SandboxSpec{Node: m.name})}
		u.sh(c.Sandbox, "echo 0 > /count; sync")
		tallies = append(tallies, c)
		work(m, c.count)
	}
	work(nil, func(ctx context.Context, u *user) error {
		sb, err := u.CreateSandbox(ctx, client.SandboxSpec{})
		if err != nil {
			return err
		}
		return u.DeleteSandbox(ctx, sb.ID)
	})

	cutOff := client.SandboxUpdate{ProxyConfig: &warren.ProxyConfig{AccessControl: warren.AccessControl{AllowList: []string{}}}}
	for _, m := range f.nodes {
		if m == c {
			must(t, u.importImage("mixed", busyBoxImage(t, v1.Config{})))
			_, err := u.WaitSnapshot(t.Context(), "mixed", nil)
			must(t, err)
			sb := u.create(client.SandboxSpec{Snapshot: "mixed", Node: "c"})
			testenv.Equal(t, "a new node's image, on an old node", u.sh(sb, "echo boots"), "boots")
			u.remove(sb)
		}
		if m == c && !hasStartupCommands(t, old) {
			_, err := u.UpdateSandbox(t.Context(), sleeper.ID, client.SandboxUpdate{StartupCommand: &warren.StartupCommand{Line: "true"}})
			fails(t, err, warren.ErrConflict, "node c runs an older")
		}
		if m == c && atCatalog7(sleeper) {
			_, err := u.UpdateSandbox(t.Context(), sleeper.ID, cutOff)
			fails(t, err, warren.ErrConflict, "node c runs an older")
			testenv.Equal(t, "the default timer, beside an old node", u.look(sleeper).DeleteAfterStopSeconds, 14*day)
		}
		m.Bin = testenv.Bin(t)
		end := outages.begin(m)
		must(t, m.Restart(t.Context()))
		f.settle()
		end()
		so := done.Load()
		testenv.Eventually(t, "the mixed cluster serves", func() bool { return done.Load() > so+10 })
	}
	stop()
	workers.Wait()
	t.Logf("%d requests succeeded, and these failed:\n%s", done.Load(), strings.Join(outages.excused, "\n"))
	for _, c := range tallies {
		must(t, c.count(t.Context(), u))
		testenv.Equal(t, "the machine of "+c.Name, u.sh(c.Sandbox, "cat /dev/shm/count"), u.sh(c.Sandbox, "cat /count"))
	}
	u.await(sleeper, "its default timer is cleared", func(sb warren.Sandbox) bool { return sb.DeleteAfterStopSeconds == 0 })
	_, err := u.UpdateSandbox(t.Context(), sleeper.ID, cutOff)
	must(t, err)
	recall(u.via(b))
	u.fork(tallies[0].Sandbox, 1)
	clone := u.create(client.SandboxSpec{Snapshot: snapshot.ID})
	testenv.Equal(t, "the snapshot", u.sh(clone, "cat /kept"), u.sh(sleeper, "cat /kept"))
}
