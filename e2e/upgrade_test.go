package e2e

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestUpgradeRollsOneNodeAtATimeUnderLoad(t *testing.T) {
	old := os.Getenv("WARREN_TEST_OLD_BIN")
	if old == "" {
		t.Skip("needs WARREN_TEST_OLD_BIN; run `sudo make test-upgrade FROM=REVISION`")
	}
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
		workers      sync.WaitGroup
		tallies      []*tally
		done, failed atomic.Int32
	)
	// Each turn goes through the next node, as a load balancer would send it.
	work := func(do func(context.Context, *user) error) {
		workers.Go(func() {
			for turn := 0; load.Err() == nil; turn++ {
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
				err := do(ctx, through[turn%3])
				if cancel(); err == nil {
					done.Add(1)
				} else if failed.Add(1); errors.Is(err, context.DeadlineExceeded) {
					t.Error("a request hung")
				}
				time.Sleep(300 * time.Millisecond)
			}
		})
	}
	for _, m := range f.nodes {
		c := &tally{Sandbox: u.create(client.SandboxSpec{Node: m.name})}
		u.sh(c.Sandbox, "echo 0 > /count; sync")
		tallies = append(tallies, c)
		work(c.count)
	}
	work(func(ctx context.Context, u *user) error {
		sb, err := u.CreateSandbox(ctx, client.SandboxSpec{})
		if err != nil {
			return err
		}
		return u.DeleteSandbox(ctx, sb.ID)
	})

	for _, m := range f.nodes {
		m.Bin = testenv.Bin(t)
		must(t, m.Restart(t.Context()))
		f.settle()
		so := done.Load()
		testenv.Eventually(t, "the mixed cluster serves", func() bool { return done.Load() > so+10 })
	}
	stop()
	workers.Wait()
	t.Log(done.Load(), "requests succeeded, and", failed.Load(), "failed")
	testenv.Equal(t, "most succeeded", done.Load() > failed.Load(), true)
	for _, c := range tallies {
		must(t, c.count(t.Context(), u))
		testenv.Equal(t, "the machine of "+c.Name, u.sh(c.Sandbox, "cat /dev/shm/count"), u.sh(c.Sandbox, "cat /count"))
	}
	recall(u.via(b))
	u.fork(tallies[0].Sandbox, 1)
	clone := u.create(client.SandboxSpec{Snapshot: snapshot.ID})
	testenv.Equal(t, "the snapshot", u.sh(clone, "cat /kept"), u.sh(sleeper, "cat /kept"))
}
