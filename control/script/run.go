package script

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/outbound"
)

// run is what an interpreter's owner has in memory while it works for it.
type run struct {
	id string
	// ctx ends when the interpreter is no longer this node's.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// users is guarded by the service's lock.
	users int
	// turn is full while a step is being taken.
	turn chan struct{}
	// kicked says that a step is already on its way.
	kicked atomic.Bool

	mu         sync.Mutex
	httpClient *outbound.HTTPClient
	// making has the built-in calls that this node has started, until their results are committed.
	making map[string]*making
}

type making struct {
	cancel context.CancelFunc
	// holding is for result.
	result  *warren.ToolResult
	holding *Holding
}

var errMoved = warren.Errorf(warren.ErrUnavailable, "the interpreter has been deleted, or is changing hands; try again")

// hold keeps an interpreter's run until release.
func (s *Service) hold(id string) *run {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.runs[id]
	if r == nil {
		r = &run{id: id, turn: make(chan struct{}, 1), making: map[string]*making{}}
		r.ctx, r.cancel = context.WithCancelCause(s.ctx)
		s.runs[id] = r
	}
	r.users++
	return r
}

func (s *Service) release(r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.users--
	if r.users > 0 {
		return
	}
	r.forget(&saved{})
	r.cancel(nil)
	if s.runs[r.id] == r {
		delete(s.runs, r.id)
	}
}

// endRun ends all work for an interpreter.
func (s *Service) endRun(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.runs[id]; r != nil {
		r.cancel(errMoved)
		delete(s.runs, id)
	}
}

// inTurn runs work once no other does. ctx bounds only the wait.
func (r *run) inTurn(ctx context.Context, work func() error) error {
	select {
	case r.turn <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-r.ctx.Done():
		return errMoved
	}
	defer func() { <-r.turn }()
	return work()
}

// kick has one of this node's interpreters do whatever it can, and try until it has.
func (s *Service) kick(id string) {
	if i, err := s.catalog.Interpreter(id); err != nil || i.Node != s.self {
		return
	}
	r := s.hold(id)
	if r.kicked.Swap(true) {
		s.release(r)
		return
	}
	s.background(func() {
		defer s.release(r)
		for wait := time.Second; ; wait = min(2*wait, sweepEvery) {
			err := r.inTurn(r.ctx, func() error {
				r.kicked.Store(false)
				return s.advance(r, Order{})
			})
			if err == nil || r.ctx.Err() != nil || errors.Is(err, errMoved) || errors.Is(err, errLost) || r.kicked.Swap(true) {
				return
			}
			s.Log.Warn("an interpreter can't go on yet", "interpreter", id, "error", err)
			if wait == time.Second && errors.Is(err, warren.ErrOverQuota) {
				s.warnOverQuota(id, err)
			}
			select {
			case <-time.After(wait):
			case <-r.ctx.Done():
			}
		}
	})
}

func (s *Service) httpClient(r *run, i catalog.Interpreter) *outbound.HTTPClient {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.httpClient == nil {
		r.httpClient = s.Egress.HTTPClient(i)
	}
	return r.httpClient
}

// outcome returns a call's result, if it has one yet. known is false if this run didn't start it.
func (r *run) outcome(callID string) (result *warren.ToolResult, known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m := r.making[callID]; m != nil {
		return m.result, true
	}
	return nil, false
}

// start makes a call in the background, and then has its result given to the script.
func (s *Service) start(r *run, user string, call warren.ToolCall, do func(context.Context) (any, error)) {
	ctx, cancel := context.WithCancel(r.ctx)
	m := &making{cancel: cancel, holding: s.Hold(user)}
	r.mu.Lock()
	r.making[call.ID] = m
	r.mu.Unlock()
	s.mu.Lock()
	r.users++
	s.mu.Unlock()
	s.background(func() {
		defer s.release(r)
		defer cancel()
		// A call that was cut short says nothing of whether it had its effect.
		value, err := do(ctx)
		if ctx.Err() == nil {
			s.Faults.Pass("call-returned")
			r.mu.Lock()
			if ctx.Err() == nil {
				m.result = new(resultOf(call, value, err, m.holding))
			}
			r.mu.Unlock()
			s.kick(r.id)
		}
	})
}

// forget ends the calls that are no longer open.
func (r *run) forget(now *saved) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, m := range r.making {
		if _, open := now.open(id); !open {
			m.cancel()
			m.holding.Release()
			delete(r.making, id)
		}
	}
}
