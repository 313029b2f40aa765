// Package osthread runs code that changes its thread for good: its namespaces,
// its root or its privileges.
package osthread

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Disposable runs f on a thread that ends with it. Goroutines that f starts
// run on other threads, and see none of its changes.
func Disposable(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- f()
			return
		}
		// The main thread never ends, and /proc/self describes it. Holding it
		// here forces the next try onto another.
		defer runtime.UnlockOSThread()
		done <- Disposable(f)
	}()
	return <-done
}
