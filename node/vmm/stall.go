package vmm

import (
	"context"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
)

// stalls says whether a machine can't run for now, and why. It is safe for concurrent use.
type stalls struct {
	mu sync.Mutex
	// held is set while the disk's guard has stopped the hypervisor, and frozen while it doesn't run for another reason.
	held, frozen *wire.Stall
	// turn counts the times that the node has stopped or continued the process. What was seen in an earlier turn is stale.
	turn int
	// running ends at a stall, with that as its cause. A new one is made when the stall is over.
	running context.Context
	stop    context.CancelCauseFunc
	changed func()
}

func newStalls() *stalls {
	s := &stalls{changed: func() {}}
	s.running, s.stop = context.WithCancelCause(context.Background())
	return s
}

// current returns a context that ends when the machine is stalled, which it may be already.
func (s *stalls) current() context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running
}

// setHeld takes "" for a machine that has been let go.
func (s *stalls) setHeld(reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.turn++
	s.held, s.frozen = nil, nil
	if reason != "" {
		s.held = &wire.Stall{Class: warren.ErrNoCapacity, Reason: reason}
	}
	s.publish()
}

// look returns what [stalls.setFrozen] needs, and whether the machine is held.
func (s *stalls) look() (turn int, held bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.turn, s.held != nil
}

// setFrozen records what was seen of the hypervisor in that turn, which is nil if it runs.
func (s *stalls) setFrozen(turn int, frozen *wire.Stall) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if turn == s.turn {
		s.frozen = frozen
		s.publish()
	}
}

// publish makes running say what held and frozen do. The caller has the lock.
func (s *stalls) publish() {
	stall := s.held
	if stall == nil {
		stall = s.frozen
	}
	was, _ := context.Cause(s.running).(*wire.Stall) //nolint:errorlint // It is never wrapped.
	if was == nil && stall == nil || was != nil && stall != nil && was.Reason == stall.Reason {
		return
	}
	if was != nil {
		s.running, s.stop = context.WithCancelCause(context.Background())
	}
	if stall != nil {
		s.stop(stall)
	}
	s.changed()
}

// Stalled returns a [*wire.Stall] while the machine is held for lack of disk space, or its
// hypervisor is frozen. It has lost nothing and may run again, but until then every
// request to it or its guest fails with that error.
func (m *Machine) Stalled() error { return context.Cause(m.stalls.current()) }

// OnStall sets what is called when [Machine.Stalled] has changed. It must not block, or use the machine.
func (m *Machine) OnStall(changed func()) {
	m.stalls.mu.Lock()
	defer m.stalls.mu.Unlock()
	m.stalls.changed = changed
}

// SetFinishing says whether the machine is about to be shut down or saved. If so it gets
// every chance to put its writes on disk: a hypervisor that was stopped by a signal is
// continued, and one that is held may use the space down to the floor.
func (m *Machine) SetFinishing(finishing bool) {
	if m.watch != nil {
		m.watch.Favour(finishing)
	}
	if !finishing {
		return
	}
	s := m.stalls
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held == nil && m.process.Stopped() {
		m.process.Signal(unix.SIGCONT)
		s.turn++
		s.frozen = nil
		s.publish()
	}
}
