// Package watch reports what changes in a guest's directories.
package watch

import (
	"crypto/rand"
	"sync"

	"github.com/warren-sandbox/warren/guest/wire"
)

// maxWatches is within the kernel's limit on one user's inotify instances.
const maxWatches = 100

// Set holds the watches that are open. The zero value is ready.
type Set struct {
	mu   sync.Mutex
	open map[string]*Watch
}

// Start begins a watch, which lasts until it is closed.
func (s *Set) Start(spec wire.Watch) (*Watch, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.open) >= maxWatches {
		return nil, wire.Errorf(wire.CodeTooManyCommands, "the sandbox already has %d watches; stop some", maxWatches)
	}
	w, err := open(spec)
	if err != nil {
		return nil, err
	}
	w.ID = rand.Text()
	w.forget = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, w.ID)
	}
	if s.open == nil {
		s.open = map[string]*Watch{}
	}
	s.open[w.ID] = w
	return w, nil
}

// Find returns the watch with that id.
func (s *Set) Find(id string) (*Watch, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.open[id]; w != nil {
		return w, nil
	}
	return nil, wire.Errorf(wire.CodeNotFound, "the sandbox has no watch %q", id)
}
