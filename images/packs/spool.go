package packs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images/internal/space"
)

// Spool holds contents that have arrived, in a file with no name, until they have places in packs.
type Spool struct {
	claim *Claim
	pool  Pool
	file  *cowfs.SparseWriter
	out   io.Writer
	// added has what is in the file, in order, and has the same as a set.
	added []Content
	has   map[Content]bool
	end   int64
	small bytes.Buffer
}

// Spool returns an empty one. The caller closes or discards it.
func (c *Claim) Spool(pool Pool) (*Spool, error) {
	dir := filepath.Join(c.store.dir, rootsDir)
	f, err := os.CreateTemp(dir, "spool-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		_ = f.Close()
		return nil, err
	}
	file := &cowfs.SparseWriter{File: f}
	return &Spool{claim: c, pool: pool, file: file, out: space.Writer(file, dir), has: map[Content]bool{}, end: blockBytes}, nil
}

// Add reads a file of that size, and keeps it unless its pool has the same bytes.
// It looks in no other pool, so that what it keeps tells nothing of other users' files.
func (s *Spool) Add(ctx context.Context, r io.Reader, size int64) (_ Content, kept bool, _ error) {
	s.file.Offset = s.end
	s.small.Reset()
	// A small file is written only once it is known to be new.
	first := s.out
	if size <= bufferBytes {
		first = &s.small
	}
	hash := sha256.New()
	if err := copyExactly(ctx, io.MultiWriter(hash, first), r, size); err != nil {
		return Content{}, false, err
	}
	content := Content{Sum: [sha256.Size]byte(hash.Sum(nil)), Size: size}
	known, err := s.isKnown(ctx, content)
	switch {
	case err != nil:
		return Content{}, false, err
	case known && size > bufferBytes:
		return content, false, s.file.File.Truncate(s.end)
	case known:
		return content, false, nil
	}
	if _, err := s.small.WriteTo(s.out); err != nil {
		return Content{}, false, err
	}
	s.added = append(s.added, content)
	s.has[content] = true
	s.end += content.space()
	return content, true, nil
}

func (s *Spool) isKnown(ctx context.Context, content Content) (bool, error) {
	if s.has[content] {
		return true, nil
	}
	key := s.pool.key()
	return s.claim.find(ctx, content, func(p *pack) bool { return p.pool == key })
}

// Discard drops what was added.
func (s *Spool) Discard() { _ = s.file.File.Close() }

// Close gives what was added to the claim, and lets other claims find it.
func (s *Spool) Close() error {
	if err := s.file.File.Truncate(s.end); err != nil {
		_ = s.file.File.Close()
		return err
	}
	c, p := s.claim, &pack{spool: s.file.File}
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	c.store.index(p, poolKey{}, s.added)
	c.holdPack(p)
	for entry, content := range s.added {
		c.hold(place{p, entry})
		c.found[content] = place{p, entry}
		p.checked[entry] = now()
	}
	return nil
}
