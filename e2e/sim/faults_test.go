package sim

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/warren-sandbox/warren/node/machine/machinetest"
)

var errInjected = errors.New("an injected failure")

// place is where a fault strikes.
type place struct {
	host *host
	// point is the name of a fault point, or "" between them. vm is the machine that the point is about, if any.
	point string
	vm    *machinetest.VM
}

// fault strikes at a place, and is repaired after about that long. Its error fails the step that follows the point.
type fault struct {
	name   string
	strike func(s *simulation, at place, lasts time.Duration) error
}

var (
	failure      = fault{"failure", (*simulation).failStep}
	nodeCrash    = fault{"node crash", (*simulation).crashNode}
	hostCrash    = fault{"host crash", (*simulation).crashHost}
	clusterCrash = fault{"crash of every node", (*simulation).crashCluster}
	machineCrash = fault{"machine crash", (*simulation).crashMachine}
	machineStall = fault{"machine stall", (*simulation).stallMachine}
	isolation    = fault{"isolation", (*simulation).isolate}
	brokenLink   = fault{"broken link", (*simulation).breakLink}
	abandonment  = fault{"abandoned requests", (*simulation).abandon}
	nodeRestart  = fault{"node restart", (*simulation).restartNode}
	hostShutdown = fault{"host shutdown", (*simulation).shutDownHost}
	nodeDrain    = fault{"drain", (*simulation).drainNode}
)

// trap is a fault that waits for a fault point.
type trap struct {
	fault fault
	lasts time.Duration

	mu sync.Mutex
	// skip counts the points that it has yet to let pass.
	skip             int
	sprung, disarmed bool
}

// arm has a fault strike at a fault point of any node, once that many others have been passed.
func (s *simulation) arm(f fault, skip int, lasts time.Duration) {
	s.trap.Store(&trap{fault: f, skip: skip, lasts: lasts})
}

// disarm reports whether the trap had sprung.
func (s *simulation) disarm() bool {
	t := s.trap.Swap(nil)
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.disarmed = true
	return t.sprung
}

// atPoint is called at every fault point of every node and machine.
func (s *simulation) atPoint(at place) error {
	if broken := s.broken.Load(); broken != nil && *broken == at.point {
		return errInjected
	}
	t := s.trap.Load()
	if t == nil {
		return nil
	}
	t.mu.Lock()
	springs := t.skip == 0 && !t.disarmed
	t.skip--
	if springs {
		t.sprung = true
		s.repairs.Add(1)
		defer s.repairs.Done()
	}
	t.mu.Unlock()
	if !springs {
		return nil
	}
	return s.strike(t.fault, at, t.lasts)
}

func (s *simulation) strike(f fault, at place, lasts time.Duration) error {
	s.journal.note("FAULT: %s on %s at point %q, for %s", f.name, at.host.name, at.point, lasts)
	s.struck.Store(true)
	return f.strike(s, at, lasts)
}

func (s *simulation) repairAfter(wait time.Duration, repair func()) {
	s.repairs.Go(func() {
		time.Sleep(wait)
		repair()
	})
}

// kill ends a machine, and lets the model allow for what goes with it.
func (s *simulation) kill(vm *machinetest.VM) {
	s.journal.note("machine %d of %.8s is killed", vm.Serial, vm.MachineID())
	vm.Kill()
	s.model.mayLoseMemory(vm)
	s.model.mayLoseUnsynced(vm)
}

func (s *simulation) failStep(at place, _ time.Duration) error {
	switch at.point {
	case "machine.Dial", "machine.Resume", "guest.Shutdown":
		// A guest that doesn't answer a stop is ended all the same.
		s.model.mayLoseUnsynced(at.vm)
	}
	return errInjected
}

func (s *simulation) crashNode(at place, lasts time.Duration) error {
	s.crash(at.host)
	s.repairAfter(lasts, func() { at.host.start("") })
	return nil
}

func (s *simulation) crashHost(at place, lasts time.Duration) error {
	// Unlike a process that ends, a host that dies doesn't close its connections.
	s.cut(at.host, s.others(at.host)...)
	s.crash(at.host)
	at.host.powerOff()
	s.repairAfter(lasts, func() {
		s.network.Heal()
		at.host.start("")
	})
	return nil
}

func (s *simulation) crashCluster(_ place, lasts time.Duration) error {
	s.crash(s.hosts...)
	for _, h := range s.hosts {
		s.repairAfter(lasts, func() { h.start("") })
	}
	return nil
}

// victims returns the machine that a place is about, or else all of its host's.
func (at place) victims() []*machinetest.VM {
	if at.vm != nil {
		return []*machinetest.VM{at.vm}
	}
	return at.host.computer.Running()
}

func (s *simulation) crashMachine(at place, _ time.Duration) error {
	for _, vm := range at.victims() {
		s.kill(vm)
	}
	return nil
}

func (s *simulation) stallMachine(at place, lasts time.Duration) error {
	for _, vm := range at.victims() {
		vm.Stall()
		// A stall breaks off a shutdown that is under way.
		s.model.mayLoseUnsynced(vm)
		s.repairAfter(lasts, vm.Continue)
	}
	return nil
}

func (s *simulation) cut(h *host, from ...*host) {
	s.whileStill(func() {
		for _, other := range from {
			s.network.Cut(h.address, other.address)
		}
	})
}

func (s *simulation) heal() {
	s.journal.note("the network heals")
	s.network.Heal()
}

func (s *simulation) isolate(at place, lasts time.Duration) error {
	s.cut(at.host, s.others(at.host)...)
	s.repairAfter(lasts, s.heal)
	return nil
}

// breakLink parts two hosts that can both still reach the third.
func (s *simulation) breakLink(at place, lasts time.Duration) error {
	s.cut(at.host, s.others(at.host)[0])
	s.repairAfter(lasts, s.heal)
	return nil
}

func (s *simulation) abandon(place, time.Duration) error {
	s.abandonRequests()
	return nil
}

func (s *simulation) restartNode(at place, lasts time.Duration) error {
	s.repairs.Go(func() {
		at.host.stop(false)
		time.Sleep(lasts)
		at.host.start("")
	})
	return nil
}

func (s *simulation) shutDownHost(at place, lasts time.Duration) error {
	s.repairs.Go(func() {
		at.host.stop(true)
		at.host.powerOff()
		time.Sleep(lasts)
		at.host.start("")
	})
	return nil
}

func (s *simulation) drainNode(at place, lasts time.Duration) error {
	h := at.host
	s.repairs.Go(func() {
		s.check(h.send("drain "+h.name, func(ctx context.Context) error { return h.api.DrainNode(ctx, h.name) }))
		time.Sleep(lasts)
		s.check(h.send("uncordon "+h.name, func(ctx context.Context) error { return h.api.UncordonNode(ctx, h.name) }))
	})
	return nil
}
