package blueprint

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/lru"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/vmm"
)

// hold keeps the results of a build's steps in the cache, or lets them go.
func (b *Builder) hold(keys []string, by int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, key := range keys {
		b.held[key] += by
		if b.held[key] == 0 {
			delete(b.held, key)
		}
	}
}

// pins are the results that one build may still need.
type pins struct {
	builder *Builder
	keys    []string
	// first is the index of the first key that is still held.
	first int
}

func (b *Builder) pin(keys []string) *pins {
	b.hold(keys, 1)
	return &pins{builder: b, keys: keys}
}

func (p *pins) releaseBefore(i int) {
	p.builder.hold(p.keys[p.first:i], -1)
	p.first = i
}

func (p *pins) releaseAll() { p.releaseBefore(len(p.keys)) }

// drop removes a result, unless a build needs it.
func (b *Builder) drop(key string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held[key] > 0 || os.RemoveAll(filepath.Join(b.cfg.Dir, key)) != nil {
		return false
	}
	b.shares.outdated.Store(true)
	return true
}

// recall returns the disk that a step left, or nil if that is gone or damaged.
func (b *Builder) recall(ctx context.Context, key string) *capture.Capture {
	dir := filepath.Join(b.cfg.Dir, key)
	c, err := b.cfg.Captures.Load(ctx, dir, "", false)
	if err != nil {
		return nil
	}
	_ = os.Chtimes(dir, time.Time{}, time.Now())
	return c
}

// remember keeps a staged capture as a step's result, and returns that result.
func (b *Builder) remember(ctx context.Context, key string, c *capture.Capture, fresh bool) (*capture.Capture, error) {
	// Two blueprints can begin with the same steps, and be built at once.
	b.finalizing.Lock()
	defer b.finalizing.Unlock()
	if other := b.recall(ctx, key); other != nil && !fresh {
		c.Remove()
		return other, nil
	}
	dir := filepath.Join(b.cfg.Dir, key)
	err := os.RemoveAll(dir)
	if err == nil {
		err = b.cfg.Captures.Finalize(ctx, c, dir)
	}
	if err != nil {
		c.Remove()
	}
	return c, err
}

// Cached lists the results of steps, less the root disks that they share with their images.
func (b *Builder) Cached() (entries []lru.Entry) {
	dirs, _ := os.ReadDir(b.cfg.Dir)
	for _, entry := range dirs {
		info, err := entry.Info()
		if err != nil {
			continue
		}
		dir := filepath.Join(b.cfg.Dir, entry.Name())
		entries = append(entries, lru.Entry{Bytes: cowfs.Allocated(filepath.Join(dir, vmm.DiskFile)), Used: info.ModTime(), Drop: func() bool {
			return b.drop(entry.Name())
		}})
	}
	return entries
}
