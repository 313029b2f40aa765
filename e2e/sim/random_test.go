package sim

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

const (
	defaultOperations = 450
	// operationsPerSeed is how many faulted operations one cluster takes.
	operationsPerSeed = 150
	// A run keeps about that many sandboxes, and up to that many snapshots.
	usualSandboxes = 4
	maxSnapshots   = 4
)

func setting(t *testing.T, name string, fallback uint64) uint64 {
	text := os.Getenv(name)
	if text == "" {
		return fallback
	}
	n, err := strconv.ParseUint(text, 10, 64)
	testenv.Must(t, err)
	return n
}

func TestRandomOperationsUnderFaults(t *testing.T) {
	first := setting(t, "WARREN_TEST_SEED", 1)
	operations := setting(t, "WARREN_TEST_SIM_OPERATIONS", defaultOperations)
	var faulted, episodes atomic.Int64
	var acknowledged sync.Map
	t.Cleanup(func() {
		t.Logf("%d operations ended after the fault of their episode, in %d episodes", faulted.Load(), episodes.Load())
		for _, verb := range []string{"create", "write", "read", "fork", "pause", "start", "stop", "move", "delete", "put", "get"} {
			if _, ok := acknowledged.Load(verb); !ok && operations >= defaultOperations {
				t.Errorf("no %s ever succeeded", verb)
			}
		}
	})
	for seed := first; (seed-first)*operationsPerSeed < operations; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			simulate(t, func(s *simulation) {
				s.journal.note("to run this seed alone: WARREN_TEST_SEED=%d WARREN_TEST_SIM_OPERATIONS=1", seed)
				r := chooser{rand.New(rand.NewPCG(seed, 0))}
				for s.faulted.Load() < operationsPerSeed {
					s.episode(r)
					episodes.Add(1)
				}
				faulted.Add(s.faulted.Load())
				for verb := range s.acknowledged.Range {
					acknowledged.Store(verb, true)
				}
			})
		})
	}
}

// chooser makes the random choices of one goroutine.
type chooser struct{ *rand.Rand }

func (r chooser) split() chooser { return chooser{rand.New(rand.NewPCG(r.Uint64(), r.Uint64()))} }

func (r chooser) oneIn(n int) bool { return r.IntN(n) == 0 }

func (r chooser) upTo(d time.Duration) time.Duration {
	return time.Duration(r.Int64N(int64(d))).Round(time.Millisecond)
}

func pick[T any](r chooser, from []T) T { return from[r.IntN(len(from))] }

var faults = []fault{
	failure, failure, failure, nodeCrash, nodeCrash, nodeCrash, hostCrash, hostCrash, clusterCrash, machineCrash, machineStall,
	isolation, isolation, brokenLink, abandonment, nodeRestart, hostShutdown, nodeDrain,
}

// episode runs several clients at once, with one fault among their operations, and then lets the cluster settle.
func (s *simulation) episode(r chooser) {
	f := pick(r, faults)
	lasts := r.upTo(3 * time.Second)
	if r.oneIn(3) {
		// That is around the time after which a node is lost.
		lasts = 10*time.Second + r.upTo(15*time.Second)
	}
	// The fault comes at a fault point, or else after a time.
	s.arm(f, r.IntN(60), lasts)
	fallback := place{host: pick(r, s.hosts)}
	wait := r.upTo(300 * time.Millisecond)
	var clients sync.WaitGroup
	clients.Go(func() {
		time.Sleep(wait)
		if f.name != failure.name && !s.disarm() {
			_ = s.strike(f, fallback, lasts)
		}
	})

	sandboxes := s.model.all()
	for _, sb := range sandboxes {
		user := r.split()
		clients.Go(func() { s.use(user, sb, lasts) })
		if r.oneIn(3) {
			rival := r.split()
			clients.Go(func() { s.interfere(rival, sb) })
		}
	}
	for range usualSandboxes - len(sandboxes) {
		user := r.split()
		clients.Go(func() { s.createAndUse(user, lasts) })
	}
	clients.Wait()
	s.disarm()
	s.struck.Store(false)

	s.settle()
	for _, sb := range s.model.all() {
		if r.oneIn(3) {
			s.verify(sb)
		}
	}
}

func (s *simulation) anySnapshot(r chooser) (chosen snapshot) {
	choice := r.Int()
	s.model.locked(func() {
		if n := len(s.model.snapshots); n > 0 {
			chosen = s.model.snapshots[choice%n]
		}
	})
	return chosen
}

func (s *simulation) createAndUse(r chooser, lasts time.Duration) {
	spec := client.SandboxSpec{ColdBoot: r.oneIn(10), PreserveMemoryOnStop: r.oneIn(4)}
	if r.oneIn(4) {
		spec.IdleTTLSeconds = new(1 + r.IntN(10))
	}
	var from snapshot
	switch r.IntN(8) {
	case 0:
		spec.Persistent = new(false)
	case 1:
		spec.Throwaway = true
	case 2, 3, 4:
		spec.FailoverCheckpointSeconds = 5
	case 5:
		from = s.anySnapshot(r)
	}
	via := pick(r, s.hosts)
	if r.oneIn(3) {
		// If that has failed, so may the create.
		spec, _ = via.withNewVolume(spec)
	}
	sb, err := via.create(spec, from)
	if err == nil {
		s.use(r, sb, lasts)
	}
}

// use sends a few operations for one sandbox, one after another, and spreads them over the time that the fault lasts.
func (s *simulation) use(r chooser, sb *sandbox, lasts time.Duration) {
	for range 4 + r.IntN(5) {
		if r.oneIn(5) {
			time.Sleep(r.upTo(lasts/2 + time.Millisecond))
		}
		// The model has taken in the outcome, and under a fault any operation may fail.
		_ = s.anyOperation(r, sb)
	}
}

func (s *simulation) anyOperation(r chooser, sb *sandbox) (err error) {
	via := pick(r, s.hosts)
	crowded := len(s.model.all()) > usualSandboxes
	var snapshots int
	s.model.locked(func() { snapshots = len(s.model.snapshots) })
	from := s.anySnapshot(r)
	switch n := r.IntN(100); {
	case sb.volume != "" && r.oneIn(4):
		return s.anyVolumeOperation(r, sb)
	case n < 25:
		return via.write(sb, pick(r, sb.paths()))
	case n < 45:
		return via.read(sb, pick(r, sb.paths()))
	case n < 51 && crowded:
		return via.delete(sb)
	case n < 51 && !sb.ephemeral:
		_, err = via.fork(sb, 1+r.IntN(2))
		return err
	case n < 54 && snapshots < maxSnapshots:
		_, err = via.capture(sb, r.oneIn(2))
		return err
	case n < 58 && from.id != "":
		return via.restore(sb, from, r.oneIn(4))
	}
	return s.anyTransition(r, sb)
}

// anyTransition sends an operation that writes no file.
func (s *simulation) anyTransition(r chooser, sb *sandbox) error {
	via := pick(r, s.hosts)
	switch n := r.IntN(100); {
	case n < 26:
		return via.pause(sb)
	case n < 50:
		return via.startSandbox(sb)
	case n < 70:
		return via.move(sb, pick(r, s.hosts).name)
	case n < 77:
		return via.move(sb, "")
	case n < 85:
		return via.stopSandbox(sb)
	case n < 92:
		return via.shutDown(sb)
	case n < 96:
		return via.boot(sb)
	}
	return via.delete(sb)
}

// interfere races with the sandbox's user.
func (s *simulation) interfere(r chooser, sb *sandbox) {
	for range 1 + r.IntN(3) {
		time.Sleep(r.upTo(100 * time.Millisecond))
		_ = s.anyTransition(r, sb)
	}
}
