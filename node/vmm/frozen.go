package vmm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/vmm/diskguard"
)

const (
	// suspectAfter is how long a guest may leave a connection unanswered before its hypervisor is examined.
	suspectAfter = time.Second
	// hungAfter is how long a hypervisor has to answer a ping. It allows for a loaded host.
	hungAfter = 20 * time.Second
	// roundEvery is the time between two rounds, each of which looks at up to perRound machines.
	roundEvery = 5 * time.Second
	perRound   = 8
)

// ErrWaitsForRoom is how [Driver.Ping] says that the hypervisor has paused its guest because a write found the disk full.
var ErrWaitsForRoom = errors.New("the hypervisor waits for disk space")

// watchHypervisors finds frozen hypervisors that nobody is using. Each round pings one, and reads the
// state of a few processes, which wakes none of them. So it costs the same however many there are.
func (h *Host) watchHypervisors(ctx context.Context) {
	for round := 0; Sleep(ctx, roundEvery) == nil; round++ {
		h.mu.Lock()
		machines := slices.Clone(h.machines)
		h.mu.Unlock()
		if len(machines) == 0 {
			continue
		}
		machines[round%len(machines)].examine()
		for i := range min(perRound, len(machines)) {
			if m := machines[(round*perRound+i)%len(machines)]; m.process.Stopped() {
				m.examine()
			}
		}
	}
}

// include adds a machine that is up to the host's rounds.
func (h *Host) include(m *Machine) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.machines = append(h.machines, m)
}

func (h *Host) exclude(m *Machine) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.machines = slices.DeleteFunc(h.machines, func(other *Machine) bool { return other == m })
}

// examine finds out in the background whether the hypervisor is frozen. If it is,
// that goes on until it runs again or the machine is let go.
func (m *Machine) examine() {
	if !m.examining.CompareAndSwap(false, true) {
		return
	}
	go func() {
		defer m.examining.Store(false)
		for {
			turn, held := m.stalls.look()
			if held {
				return
			}
			frozen := m.diagnose()
			m.stalls.setFrozen(turn, frozen)
			if frozen == nil || Sleep(m.held, time.Second) != nil {
				return
			}
		}
	}()
}

// diagnose returns nil if the hypervisor runs, or has ended.
func (m *Machine) diagnose() *wire.Stall {
	if m.process.Stopped() {
		return frozenBecause("a signal has stopped process %d on its node", m.PID())
	}
	// A hypervisor takes one request at a time, and that one has its own time limit.
	if m.driving.Load() > 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(m.held, hungAfter)
	defer cancel()
	err := m.host.Driver.Ping(ctx, m.workDir())
	switch {
	case errors.Is(err, ErrWaitsForRoom):
		return m.retryWrites(ctx)
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) && m.process.Alive():
		return frozenBecause("process %d on its node hasn't answered for %s", m.PID(), hungAfter)
	}
	return nil
}

func frozenBecause(format string, args ...any) *wire.Stall {
	return &wire.Stall{Class: warren.ErrUnavailable, Reason: "its hypervisor is frozen: " + fmt.Sprintf(format, args...)}
}

// retryWrites resumes a hypervisor that waits for disk space, once there is some.
func (m *Machine) retryWrites(ctx context.Context) *wire.Stall {
	guard := m.host.guard
	switch {
	case m.paused.Load():
		// Whoever paused it resumes it.
		return nil
	case guard != nil && guard.HasRoom() && m.host.Driver.Resume(ctx, m.workDir()) == nil:
		return nil
	}
	return &wire.Stall{Class: warren.ErrNoCapacity, Reason: diskguard.NothingLeft}
}
