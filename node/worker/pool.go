package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
)

const (
	cacheDir = "cache"
	// rootDir is empty, and is all of the filesystem that a worker sees.
	rootDir = "root"
	// startWait allows for compiling the engine on a slow machine.
	startWait = 5 * time.Minute
)

// Errors of a step that has no outcome.
var (
	ErrKilled  = errors.New("the worker took too long, and was killed")
	ErrCrashed = errors.New("the worker ended")
)

// Config says how workers are run.
type Config struct {
	// Engine is the path of the interpreters' engine.
	Engine string
	// Dir is the pool's own.
	Dir string
	// Size bounds the workers that run at once. One user gets half.
	Size int
	// Grace is what a step gets besides its time limit, to restore and save, before it is killed.
	Grace time.Duration
	// Linger is how long a worker waits for its user's next step.
	Linger time.Duration
}

// Pool starts worker processes, and shares them out among users' steps. It is safe for concurrent use.
type Pool struct {
	cfg Config

	mu sync.Mutex
	// busy counts the steps in progress, by user. freed is closed when one ends.
	busy    map[string]int
	running int
	freed   chan struct{}
	// idle has the oldest first.
	idle   []idleWorker
	closed bool
}

type idleWorker struct {
	*process
	user string
}

// New returns a pool, and starts no process yet.
func New(cfg Config) *Pool {
	return &Pool{cfg: cfg, busy: map[string]int{}, freed: make(chan struct{})}
}

// Ready returns an error if no step could be taken.
func (p *Pool) Ready() error {
	if _, err := os.Stat(p.cfg.Engine); err != nil {
		return warren.Errorf(warren.ErrUnsupported,
			"the node has no engine for interpreters; run `sudo warren setup` on it, with npm installed")
	}
	return nil
}

// Take takes a step for a user, and waits for a worker if need be. The states
// go straight from one file and into another, which must be empty. state is nil for a new interpreter.
func (p *Pool) Take(ctx context.Context, user string, step Step, state *io.SectionReader, next *os.File) (Outcome, error) {
	if err := p.Ready(); err != nil {
		return Outcome{}, err
	}
	if err := p.acquire(ctx, user); err != nil {
		return Outcome{}, err
	}
	defer p.release(user)
	r, err := p.try(ctx, user, p.reuse(user), step, state, next)
	if errors.Is(err, ErrCrashed) {
		// A step has no effects, and the fault may have been an earlier one's.
		r, err = p.try(ctx, user, nil, step, state, next)
	}
	switch {
	case err != nil:
		return Outcome{}, err
	case r.Field != "":
		return Outcome{}, warren.Invalidf(fmt.Sprintf("%.32s", r.Field), "%.2000s", r.Refusal)
	case r.Refusal != "":
		return Outcome{}, fmt.Errorf("%.2000s", r.Refusal)
	}
	return r.Outcome, nil
}

func (p *Pool) try(ctx context.Context, user string, w *process, step Step, state *io.SectionReader, next *os.File) (r reply, err error) {
	if err := next.Truncate(0); err != nil {
		return r, err
	}
	if w == nil {
		if w, err = p.start(ctx); err != nil {
			return r, warren.Errorf(warren.ErrUnavailable, "start a worker: %v", err)
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, step.Limits.Time+p.cfg.Grace, ErrKilled)
	defer cancel()
	r, err = w.exchange(ctx, &step, state, io.NewOffsetWriter(next, 0))
	if err != nil {
		return r, err
	}
	p.keep(user, w)
	return r, nil
}

func (p *Pool) start(ctx context.Context) (*process, error) {
	if err := os.MkdirAll(filepath.Join(p.cfg.Dir, rootDir), 0o700); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, startWait)
	defer cancel()
	return start(ctx, p.cfg)
}

func (p *Pool) acquire(ctx context.Context, user string) error {
	for {
		p.mu.Lock()
		freed := p.freed
		if p.running < p.cfg.Size && 2*p.busy[user] < p.cfg.Size {
			p.running++
			p.busy[user]++
			p.mu.Unlock()
			return nil
		}
		p.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (p *Pool) release(user string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running--
	p.busy[user]--
	if p.busy[user] == 0 {
		delete(p.busy, user)
	}
	close(p.freed)
	p.freed = make(chan struct{})
}

// reuse returns the user's newest idle worker, or nil.
func (p *Pool) reuse(user string) *process {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, w := range slices.Backward(p.idle) {
		if w.user == user && w.idle.Stop() {
			p.idle = slices.Delete(p.idle, i, i+1)
			return w.process
		}
	}
	return nil
}

func (p *Pool) keep(user string, w *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		_ = w.end()
		return
	}
	w.idle = time.AfterFunc(p.cfg.Linger, func() { p.drop(w) })
	p.idle = append(p.idle, idleWorker{w, user})
	if len(p.idle) > p.cfg.Size {
		oldest := p.idle[0]
		p.idle = slices.Delete(p.idle, 0, 1)
		oldest.idle.Reset(0)
	}
}

func (p *Pool) drop(w *process) {
	_ = w.end()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.DeleteFunc(p.idle, func(other idleWorker) bool { return other.process == w })
}

// Close ends the idle workers. The others end with their steps.
func (p *Pool) Close() {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.closed = true
	p.mu.Unlock()
	for _, w := range idle {
		w.idle.Stop()
		_ = w.end()
	}
}
