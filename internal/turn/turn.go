// Package turn has a lock that may be held across a wait for the network or for time.
//
// A goroutine that waits for a [sync.Mutex] keeps the clock of package synctest from advancing, so
// a simulation would hang if the mutex's holder were waiting for that clock. A wait for a [Lock] doesn't.
package turn

import "sync"

// Lock is a mutual exclusion lock. The zero value is unlocked.
type Lock struct {
	mu    sync.Mutex
	freed sync.Cond
	held  bool
}

// Lock waits until the lock is free, and takes it.
func (l *Lock) Lock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.freed.L == nil {
		l.freed.L = &l.mu
	}
	for l.held {
		l.freed.Wait()
	}
	l.held = true
}

// Unlock frees the lock.
func (l *Lock) Unlock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = false
	l.freed.Signal()
}
