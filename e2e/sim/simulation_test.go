package sim

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/memnet"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/machine/machinetest"
)

const (
	// patience is how long anything may take, on the simulation's clock.
	patience  = 5 * time.Minute
	pollEvery = 250 * time.Millisecond
	// hangsAfter is on the real clock. A run whose own clock has stopped would otherwise last until the test's timeout.
	hangsAfter = 5 * time.Minute
)

func TestMain(m *testing.M) {
	// The nodes keep little and allocate much, so with the default a fifth of the time would go to collection.
	debug.SetGCPercent(800)
	m.Run()
}

// simulation is a cluster, with the model of what it should hold.
type simulation struct {
	t           *testing.T
	dir         string
	assets      *assets.Assets
	guestBinary string
	network     *memnet.Network
	hosts       []*host
	// clients is where requests come from. No partition cuts it off.
	clients *http.Transport
	journal journal
	model   model

	// stillWork has what [simulation.whileStill] is to run.
	stillWork chan func()
	// processes counts the runs of nodes, and repairs the faults that have yet to end.
	processes, repairs sync.WaitGroup
	// trap, if it is set, springs at a fault point.
	trap   atomic.Pointer[trap]
	failed atomic.Bool
	// requests ends when the clients give up on all that they have in flight. It is then replaced.
	requests atomic.Pointer[requests]
	// broken, if it is set, names a fault point that fails every time.
	broken atomic.Pointer[string]
	// struck is set from a fault until the end of its episode, and faulted counts the operations that end meanwhile.
	struck  atomic.Bool
	faulted atomic.Int64
	// acknowledged has the verb of each kind of operation that has succeeded.
	acknowledged sync.Map
}

type requests struct {
	ctx     context.Context
	abandon context.CancelFunc
}

// simulate runs a test on a new cluster. Afterwards it reads every sandbox back, deletes all, and checks that nothing is left.
func simulate(t *testing.T, test func(*simulation)) {
	t.Parallel()
	dir := scratchDir(t)
	watchdog := time.AfterFunc(hangsAfter, func() {
		debug.SetTraceback("all")
		panic(t.Name() + " hangs; look for a goroutine that waits for a mutex")
	})
	defer watchdog.Stop()
	synctest.Test(t, func(t *testing.T) {
		s := newSimulation(t, dir)
		defer s.close()
		s.startCluster()
		test(s)
		s.settle()
		for _, sb := range s.model.all() {
			s.verify(sb)
		}
		s.deleteAll()
		s.checkNothingLeaks()
	})
}

func newSimulation(t *testing.T, dir string) *simulation {
	s := &simulation{t: t, dir: dir, network: memnet.New(), stillWork: make(chan func())}
	s.journal.began = time.Now()
	s.model.init()
	s.assets, s.guestBinary = fakeAssets(t, filepath.Join(dir, "assets"))
	// These addresses exist only in the simulation's network.
	address := netip.MustParseAddr("127.0.0.1")
	s.clients = &http.Transport{DialContext: s.network.NewProcess(address).Dial, MaxIdleConnsPerHost: 8}
	s.abandonRequests()
	for _, name := range []string{"a", "b", "c"} {
		address = address.Next()
		h := &host{sim: s, name: name, address: address}
		h.computer = machinetest.NewComputer(machinetest.Hooks{
			Fault:    func(point string, vm *machinetest.VM) error { return s.atPoint(place{host: h, point: point, vm: vm}) },
			Answered: func(vm *machinetest.VM) { s.check(s.model.answered(vm)) },
			Resumed:  func(vm *machinetest.VM, memoryID int64) { s.check(s.model.resumed(vm, memoryID)) },
			Misused:  s.check,
		})
		s.hosts = append(s.hosts, h)
	}
	go func() {
		for work := range s.stillWork {
			synctest.Wait()
			work()
		}
	}()
	return s
}

func (s *simulation) startCluster() {
	first := s.hosts[0]
	first.start("")
	var key []byte
	s.eventually("the first node has an admin key", func() (err error) {
		key, err = os.ReadFile(filepath.Join(first.dir(), control.AdminKeyFile))
		return err
	})
	for _, h := range s.hosts {
		h.api = s.newClient(h, string(key), s.clients)
		h.current = s.newClient(h, string(key), refuseStale{s.clients})
	}
	token, err := first.api.CreateJoinToken(s.t.Context(), 0)
	s.must(err)
	for _, h := range s.hosts[1:] {
		h.start(token.Token)
	}
	s.settle()
}

func (s *simulation) newClient(h *host, key string, transport http.RoundTripper) *client.Client {
	c, err := client.New(client.Config{Endpoint: h.endpoint(), APIKey: strings.TrimSpace(key), HTTPClient: &http.Client{Transport: transport}})
	testenv.Must(s.t, err)
	return c
}

// refuseStale fails a request whose answer says that it may be behind.
type refuseStale struct{ http.RoundTripper }

func (r refuseStale) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.RoundTripper.RoundTrip(request)
	if err == nil && response.Header.Get("X-Warren-Stale") != "" {
		_ = response.Body.Close()
		return nil, errors.New("the answer may be stale")
	}
	return response, err
}

// close ends all that the simulation started. A goroutine that outlives it fails the test.
func (s *simulation) close() {
	s.trap.Store(nil)
	s.repairs.Wait()
	for _, h := range s.hosts {
		if p := h.latest(); p != nil {
			p.cancel()
		}
	}
	s.processes.Wait()
	for _, h := range s.hosts {
		h.powerOff()
	}
	s.requests.Load().abandon()
	s.clients.CloseIdleConnections()
	close(s.stillWork)
	// The clock stops when the test returns, and some goroutines end only at a timeout.
	time.Sleep(time.Hour)
}

// whileStill runs work at a moment when every other goroutine is blocked. They stay so until work wakes one.
func (s *simulation) whileStill(work func()) {
	done := make(chan struct{})
	s.stillWork <- func() {
		defer close(done)
		work()
	}
	<-done
}

func (s *simulation) abandonRequests() {
	ctx, abandon := context.WithCancel(context.Background())
	old := s.requests.Swap(&requests{ctx, abandon})
	if old != nil {
		old.abandon()
	}
}

// failf fails the test, from any goroutine. The first failure comes with the run's history.
func (s *simulation) failf(format string, args ...any) {
	if s.failed.CompareAndSwap(false, true) {
		s.t.Errorf("%s\n\nThe history of %s:\n%s", fmt.Sprintf(format, args...), s.t.Name(), &s.journal)
	}
}

// check is [simulation.failf] for an error, which may be nil.
func (s *simulation) check(err error) {
	if err != nil {
		s.failf("%v", err)
	}
}

// must is [simulation.check] for the test's own goroutine, which it ends if anything has failed.
func (s *simulation) must(err error) {
	s.check(err)
	if s.failed.Load() {
		s.t.FailNow()
	}
}

// poll repeats try until it succeeds, and otherwise returns its last error.
func (s *simulation) poll(try func() error) error {
	deadline := time.Now().Add(patience)
	for wait := pollEvery; ; wait = min(wait*5/4, 5*time.Second) {
		err := try()
		if err == nil || time.Now().After(deadline) || s.failed.Load() {
			return err
		}
		time.Sleep(wait)
	}
}

// eventually ends the test unless try comes to succeed.
func (s *simulation) eventually(claim string, try func() error) {
	err := s.poll(try)
	if err != nil {
		err = fmt.Errorf("after %s it is still untrue that %s: %w", patience, claim, err)
	}
	s.must(err)
}

func (s *simulation) host(name string) *host {
	for _, h := range s.hosts {
		if h.name == name {
			return h
		}
	}
	return nil
}

// others returns the hosts but one.
func (s *simulation) others(but *host) (others []*host) {
	for _, h := range s.hosts {
		if h != but {
			others = append(others, h)
		}
	}
	return others
}
