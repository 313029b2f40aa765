package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// tally counts in a sandbox, on its disk and in its memory. A try that failed may or may not have counted.
type tally struct {
	warren.Sandbox
	least, most int
	// cold says that it may have been shut down since it last counted.
	cold bool
}

func (c *tally) count(ctx context.Context, u *user) error {
	c.most++
	result, err := u.Run(ctx, c.ID, client.Command{Line: `n=$(($(cat /count) + 1)); echo $n $(cat /dev/shm/count || echo 0); echo $n > /dev/shm/count; echo $n > /new; mv /new /count; sync`})
	if err != nil {
		return err
	}
	var now, remembered int
	if _, _ = fmt.Sscan(result.Stdout, &now, &remembered); now <= c.least || now > c.most || !c.cold && remembered < c.least {
		u.t.Errorf("%s counts %d, and remembers %d, after at least %d and at most %d", c.Name, now, remembered, c.least, c.most-1)
	}
	c.least, c.most, c.cold = now, now, false
	return nil
}

func TestChaosNeverRollsASandboxBack(t *testing.T) {
	length, err := time.ParseDuration(os.Getenv("WARREN_TEST_CHAOS"))
	if err != nil {
		t.Skip("needs WARREN_TEST_CHAOS; run `sudo make test-chaos`")
	}
	f := newFleet(t)
	a, _, _ := f.three()
	u := newUser(t, a.Node)
	through := []*user{u.via(f.nodes[0]), u.via(f.nodes[1]), u.via(f.nodes[2])}
	running, stop := context.WithTimeout(t.Context(), length)
	defer stop()

	var (
		workers sync.WaitGroup
		tallies []*tally
		done    atomic.Int32
	)
	for i := range uint64(4) {
		c, dice := &tally{Sandbox: u.create(client.SandboxSpec{Throwaway: i == 0})}, rand.New(rand.NewPCG(1, i))
		u.sh(c.Sandbox, "echo 0 > /count; sync")
		tallies = append(tallies, c)
		workers.Go(func() {
			for running.Err() == nil {
				u := through[dice.IntN(3)]
				ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
				var err error
				switch dice.IntN(12) {
				case 0, 1, 2:
					_, err = u.MoveSandbox(ctx, c.ID, f.nodes[dice.IntN(3)].name)
				case 3, 4:
					err = u.PauseSandbox(ctx, c.ID)
				case 5:
					c.cold, err = true, u.StopSandbox(ctx, c.ID)
				default:
					err = c.count(ctx, u)
				}
				if cancel(); err == nil {
					done.Add(1)
				} else if errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("a request on %s hung", c.Name)
				} else {
					t.Logf("%s: %v", c.Name, err)
				}
				time.Sleep(time.Duration(dice.IntN(700)) * time.Millisecond)
			}
		})
	}
	for dice := rand.New(rand.NewPCG(2, 0)); running.Err() == nil; time.Sleep(2 * time.Second) {
		m, lasts := f.nodes[dice.IntN(3)], time.Duration(dice.IntN(20))*time.Second
		switch dice.IntN(4) {
		case 0:
			heal := f.isolate(m)
			time.Sleep(lasts)
			heal()
		case 1:
			_ = m.Admin.DrainNode(t.Context(), m.name)
			time.Sleep(lasts / 4)
			testenv.Eventually(t, "the drain ends", func() bool { return m.Admin.UncordonNode(t.Context(), m.name) == nil })
		default:
			m.Signal([]syscall.Signal{syscall.SIGKILL, syscall.SIGKILL, syscall.SIGTERM}[dice.IntN(3)])
			time.Sleep(lasts)
			must(t, m.Start(t.Context()))
		}
	}
	workers.Wait()
	f.settle()
	t.Log(done.Load(), "requests succeeded")
	for _, c := range tallies {
		must(t, c.count(t.Context(), u))
	}
	testenv.Eventually(t, "each sandbox has one machine", func() bool { return f.machines() == len(tallies) })
	for _, c := range tallies {
		u.remove(c.Sandbox)
	}
	testenv.Eventually(t, "nothing is left, and no room is held", func() bool {
		return !slices.ContainsFunc(f.nodes, func(m *member) bool {
			self, _ := m.Admin.Node(t.Context(), m.name)
			files, _ := filepath.Glob(filepath.Join(m.FilesDir(), "*", "*", "console.log"))
			copies, _ := filepath.Glob(filepath.Join(m.FilesDir(), "replicas", "*"))
			return self.Capacity.Machines+len(copies) > 0 || slices.ContainsFunc(files, func(path string) bool { return !strings.Contains(path, "/templates/") })
		})
	})
	for _, m := range f.nodes {
		testenv.Equal(t, "node "+m.name+" panicked or raced", regexp.MustCompile(`panic|DATA RACE`).MatchString(m.Log()), false)
	}
}
