package images

import (
	"context"
	"sync"
)

// turns lets one pull at a time get each layer, on this node and across a cluster.
//
// A pull that has the turn first asks the other nodes for the layer, and downloads it if none has it. A node that is
// downloading makes those who ask wait. Of two that are both asking, the one that leads makes the other wait, or ask again.
type turns struct {
	mu    sync.Mutex
	taken map[string]*turn
}

// turn is one pull's right to get a layer.
type turn struct {
	key   string
	turns *turns
	ended chan struct{}
	end   func()

	// The lock of its turns guards these. yielded says that a node which leads has been told to go ahead.
	downloading, yielded bool
}

// take waits for a layer's turn. The caller ends it, which is safe to repeat.
func (ts *turns) take(ctx context.Context, key string) (*turn, error) {
	for {
		t, isNew := ts.current(key)
		if isNew {
			return t, nil
		}
		if err := t.await(ctx); err != nil {
			return nil, err
		}
	}
}

func (ts *turns) current(key string) (_ *turn, isNew bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t := ts.taken[key]; t != nil {
		return t, false
	}
	t := &turn{key: key, turns: ts, ended: make(chan struct{})}
	t.end = sync.OnceFunc(func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		delete(ts.taken, key)
		close(t.ended)
	})
	if ts.taken == nil {
		ts.taken = map[string]*turn{}
	}
	ts.taken[key] = t
	return t, true
}

func (t *turn) await(ctx context.Context) error {
	select {
	case <-t.ended:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// beginDownload reports whether the pull may go to the registry. If not, it must ask the other nodes again.
func (t *turn) beginDownload() bool {
	t.turns.mu.Lock()
	defer t.turns.mu.Unlock()
	t.downloading = !t.yielded
	t.yielded = false
	return t.downloading
}

// toAwait returns the turn that another node must wait for before it is answered, or nil.
func (ts *turns) toAwait(key string, askerLeads bool) *turn {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.taken[key]
	if t != nil && askerLeads && !t.downloading {
		t.yielded = true
		return nil
	}
	return t
}
