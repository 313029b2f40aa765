package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/testenv"
)

var (
	anyID = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	// A template may be built again under another name, and the catalog and the audit log grow.
	unsteady = regexp.MustCompile(`templates/[^/]+|(catalog|events)/.*`)
)

// holdings lists all that a node has of the host, with a line for each goroutine and descriptor.
func holdings(t *testing.T, n *nodeproc.Node) []string {
	held := slices.Concat(hypervisors(n), cgroups(n))
	for range int((&member{Node: n}).metric(t, "go_goroutines")) {
		held = append(held, "a goroutine")
	}
	http.DefaultClient.CloseIdleConnections()
	time.Sleep(100 * time.Millisecond)
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", n.PID()))
	for _, path := range descriptors {
		// Namespaces are among these.
		target, _ := os.Readlink(path)
		kind, _, _ := strings.Cut(target, ":[")
		held = append(held, "open: "+unsteady.ReplaceAllString(kind, "$1"))
	}
	for line := range strings.Lines(readFile(t, "/proc/self/mounts")) {
		if strings.Contains(line, n.Dir) {
			held = append(held, line)
		}
	}
	files := map[string]bool{}
	_ = filepath.WalkDir(n.DataDir(), func(path string, _ fs.DirEntry, _ error) error {
		if name := unsteady.ReplaceAllString(path, "$1"); !files[name] || strings.Contains(path, "/templates/") {
			files[name], held = true, append(held, name)
		}
		return nil
	})
	return held
}

func readFile(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

// beyond returns what now has more of than before.
func beyond(now, before []string) []string {
	for _, item := range before {
		if i := slices.Index(now, item); i >= 0 {
			now = slices.Delete(now, i, i+1)
		}
	}
	return now
}

// `make soak` sets the number of requests, and the seed.
func TestSoak(t *testing.T) {
	t.Parallel()
	requests, err := strconv.Atoi(cmp.Or(os.Getenv("WARREN_TEST_SOAK"), "48"))
	must(t, err)
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("WARREN_TEST_SEED"), "1"), 10, 64)
	must(t, err)
	t.Log(requests, "requests, from seed", seed)
	n := nodeOn(t, "xfs", 20<<30)
	var (
		mu       sync.Mutex
		kills    = map[string]int{}
		outcomes = map[string][2]int{}
		begun    atomic.Int64
		clients  sync.WaitGroup
		soakers  []*soaker
	)
	for i := range uint64(3) {
		soakers = append(soakers, &soaker{user: newUser(t, n), dice: rand.New(rand.NewPCG(seed, i)), killed: func(id string) int {
			mu.Lock()
			defer mu.Unlock()
			return kills[id]
		}})
	}
	// Each user's template and copy of the root disk stay in the cache.
	for _, s := range soakers {
		s.remove(s.create(client.SandboxSpec{}))
	}
	before := holdings(t, n)

	for _, s := range soakers {
		clients.Go(func() {
			for begun.Add(1) <= int64(requests) && !t.Failed() {
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
				kind, err := s.step(ctx)
				mu.Lock()
				count := outcomes[kind]
				if count[0]++; err != nil {
					count[1]++
				}
				outcomes[kind] = count
				mu.Unlock()
				if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, warren.ErrNotFound) && kind != "files" {
					t.Errorf("a request hung, or found nothing: %s: %v", kind, err)
				} else if err != nil {
					t.Logf("%s: %v", kind, err)
					// A client that spent its requests on a node that is down would test nothing.
					for _, err := s.Nodes(ctx); err != nil && ctx.Err() == nil; _, err = s.Nodes(ctx) {
						time.Sleep(100 * time.Millisecond)
					}
					_ = s.sweep(ctx)
				}
				cancel()
			}
		})
	}
	dice, nodeKills := rand.New(rand.NewPCG(seed, 99)), 0
	for turn, next := 0, 8; next < requests && !t.Failed(); turn, next = turn+1, next+4+dice.IntN(20) {
		for begun.Load() < int64(next) && !t.Failed() {
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(time.Duration(dice.IntN(500)) * time.Millisecond)
		// The node that ends the run serves a third of it, since a kill would hide its leaks.
		if turn%2 == 0 && next < requests*2/3 {
			n.Signal(syscall.SIGKILL)
			must(t, n.Start(t.Context()))
			nodeKills++
		} else if machines := hypervisors(n); len(machines) > 0 {
			victim := machines[dice.IntN(len(machines))]
			root, _ := os.Readlink(victim + "/root")
			pid, _ := strconv.Atoi(filepath.Base(victim))
			// A client that looks between the two counts must also see that it has changed.
			note := func() { mu.Lock(); kills[anyID.FindString(root)]++; mu.Unlock() }
			note()
			_ = syscall.Kill(pid, syscall.SIGKILL)
			note()
		}
	}
	clients.Wait()
	t.Logf("the node was killed %d times, and the machines of %d sandboxes; requests and failures: %v", nodeKills, len(kills), outcomes)
	testenv.Equal(t, "both were killed", nodeKills > 0 && len(kills) > 0, true)
	for kind, count := range outcomes {
		// A snapshot can't be deleted while a sandbox uses it.
		if count[0] >= 8 && (count[1] == count[0] || count[1] > count[0]*2/3 && kind != "delete a snapshot") {
			t.Errorf("%s failed %d times of %d", kind, count[1], count[0])
		}
	}

	for _, s := range soakers {
		for _, snapshot := range s.snapshots {
			must(t, s.start(t.Context(), snapshot))
		}
		for _, b := range s.boxes {
			must(t, errors.Join(s.swap(t.Context(), b), s.rename(t.Context(), b)))
		}
		s.boxes, s.snapshots = nil, nil
		testenv.Eventually(t, "all is deleted", func() bool { return s.sweep(t.Context()) == nil })
	}
	var left []string
	defer func() { testenv.Equal(t, "what is left", strings.Join(left, "\n"), "") }()
	testenv.Eventually(t, "the node holds what it began with", func() bool {
		left = beyond(holdings(t, n), before)
		return len(left) == 0
	})
	testenv.Equal(t, "the node panicked", strings.Contains(n.Log(), "panic"), false)
}
