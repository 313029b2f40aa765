// Package mounts shows buckets and repositories as directories, with rclone and Git from the tools disk.
package mounts

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/warren-sandbox/warren/guest/agent/internal/workload"
	"github.com/warren-sandbox/warren/guest/wire"
)

// stateDir has the caches of buckets, and the files of repositories.
const stateDir = "/var/lib/warren-mounts"

// Set is a guest's mounts. It is safe for concurrent use.
type Set struct {
	load *workload.Workload
	// env returns the variables that lead a program to the CAs.
	env func() map[string]string

	mu sync.Mutex
	// tried is nil until there are mounts. It is closed once each has been tried, and failure is then set.
	tried    chan struct{}
	failure  error
	required bool
	buckets  []*bucket
}

// New returns a set with no mounts.
func New(load *workload.Workload, env func() map[string]string) *Set {
	return &Set{load: load, env: env}
}

// Start begins to mount, unless it has before. That needs the network, so it goes on in the background.
func (s *Set) Start(wanted wire.Mounts) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tried != nil {
		return
	}
	s.tried = make(chan struct{})
	s.required = wanted.Required
	var starts []func() error
	for i, m := range wanted.Mounts {
		dir := filepath.Join(stateDir, wanted.CacheID, strconv.Itoa(i))
		if m.Bucket == nil {
			starts = append(starts, (&repository{Mount: m, dir: dir, set: s}).start)
			continue
		}
		b := &bucket{Mount: m, dir: dir, port: wire.FirstMountPort + i}
		s.buckets = append(s.buckets, b)
		starts = append(starts, b.start)
	}
	go s.mountAll(wanted, starts)
}

func (s *Set) mountAll(wanted wire.Mounts, starts []func() error) {
	defer close(s.tried)
	s.failure = prepareStateDir(wanted.CacheID)
	if s.failure != nil {
		return
	}
	failures := make([]error, len(starts))
	var all sync.WaitGroup
	for i, start := range starts {
		all.Go(func() {
			if err := start(); err != nil {
				failures[i] = fmt.Errorf("mount %q: %s", wanted.Mounts[i].ID, err.Error())
			}
		})
	}
	all.Wait()
	s.failure = cmp.Or(failures...)
}

// prepareStateDir removes what came with a snapshot of another sandbox.
func prepareStateDir(cacheID string) error {
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(stateDir)
	for _, entry := range entries {
		if entry.Name() != cacheID {
			err = errors.Join(err, os.RemoveAll(filepath.Join(stateDir, entry.Name())))
		}
	}
	return err
}

// Started reports whether [Set.Start] has been called.
func (s *Set) Started() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tried != nil
}

// Await returns once each mount has been tried, with the first failure. One that has failed goes on trying.
func (s *Set) Await() error {
	s.mu.Lock()
	tried := s.tried
	s.mu.Unlock()
	if tried == nil {
		return nil
	}
	<-tried
	return s.failure
}

// WhenUp calls start once each mount has been tried, unless one that is required has failed. It doesn't wait for that.
func (s *Set) WhenUp(start func()) {
	if !s.Started() {
		start()
		return
	}
	go func() {
		if err := s.Await(); err == nil || !s.required {
			start()
		}
	}()
}

func (s *Set) allBuckets() []*bucket {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.buckets
}

// Processes lists those that serve buckets. They are no part of the workload, so they go on uploading while that is frozen.
func (s *Set) Processes() (pids []int) {
	for _, b := range s.allBuckets() {
		if pid := int(b.pid.Load()); pid != 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

func needTool(path string) error {
	if _, err := os.Stat(path); err != nil {
		return fmt.Errorf("the sandbox's tools disk has no %s; run `sudo warren setup` on the node and restart it, "+
			"and don't start from memory that was saved before that", filepath.Base(path))
	}
	return nil
}
