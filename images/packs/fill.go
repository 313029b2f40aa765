package packs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/images/internal/space"
	"github.com/warren-sandbox/warren/internal/durable"
)

// filler writes the entries of one pack.
type filler struct {
	claim *Claim
	file  *os.File
}

// fill has write store those of the entries that the pack lacks, and makes them all durable. The claim holds them.
func (c *Claim) fill(ctx context.Context, p *pack, entries entrySet, write func(f *filler, lacking []place) error) error {
	if p.writing.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer p.writing.Release(1)
	file, isNew, err := c.store.openForWriting(p)
	if err != nil {
		return err
	}
	defer file.Close()
	c.mended(p)
	var lacking []place
	for entry := range entries.all() {
		sound := false
		if !isNew {
			if sound, err = c.isSound(ctx, place{p, entry}, time.Time{}); err != nil {
				return err
			}
		}
		if !sound {
			lacking = append(lacking, place{p, entry})
		}
	}
	if len(lacking) > 0 {
		if err := write(&filler{c, file}, lacking); err != nil {
			return err
		}
	}
	// What was there already may be from a try that ended before this point.
	return file.Sync()
}

// openForWriting gives a pack its two files, as far as it lacks them.
func (s *Store) openForWriting(p *pack) (_ *os.File, isNew bool, err error) {
	index := encodeIndex(p.pool, p.contents)
	if stored, _ := os.ReadFile(s.indexPath(p.id)); !bytes.Equal(stored, index) {
		if err := durable.WriteFile(s.indexPath(p.id), index, 0o600); err != nil {
			return nil, false, err
		}
	}
	f, err := os.OpenFile(s.Path(p.id), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, false, err
	}
	defer func() {
		if err != nil {
			_ = f.Close()
		}
	}()
	if p.isFramed(f) {
		return f, false, nil
	}
	info, err := f.Stat()
	if err != nil {
		return nil, false, err
	}
	if err := s.noteRemade(p); err != nil {
		return nil, false, err
	}
	if err := p.frame(f); err != nil {
		return nil, false, err
	}
	return f, info.Size() == 0, durable.Sync(filepath.Dir(f.Name()))
}

// noteRemade comes before a pack's file is given its size, which would hide from [Store.Check] that contents are missing.
func (s *Store) noteRemade(p *pack) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !p.relied {
		return nil
	}
	s.doubt(p)
	p.remade = true
	return durable.WriteFile(s.Path(p.id)+remadeSuffix, nil, 0o600)
}

// frame gives a file the pack's label, size and mode.
func (p *pack) frame(f *os.File) error {
	if err := f.Chmod(0o644); err != nil {
		return err
	}
	if _, err := f.WriteAt(wire.PackLabel(p.id), 0); err != nil {
		return err
	}
	return f.Truncate(p.bytes)
}

func (p *pack) isFramed(f *os.File) bool {
	label := make([]byte, wire.LabelBytes)
	_, readErr := f.ReadAt(label, 0)
	info, err := f.Stat()
	return readErr == nil && err == nil && info.Size() == p.bytes && info.Mode().Perm() == 0o644 && wire.ParsePackLabel(label) == p.id
}

func spaceOf(places []place) (bytes int64) {
	for _, p := range places {
		bytes += p.content().space()
	}
	return bytes
}

// copyIn fills entries from the copies that the claim has found. Neighbours go in one piece.
func (f *filler) copyIn(ctx context.Context, entries []place) error {
	if err := space.Check(filepath.Dir(f.file.Name()), spaceOf(entries)); err != nil {
		return err
	}
	sources := f.claim.sourcesOf(entries)
	for len(entries) > 0 {
		from, to, count := sources[0], entries[0], 1
		if from.pack == nil || from == to {
			return fmt.Errorf("a file in pack %.12s %w", to.id, ErrDamaged)
		}
		for count < len(entries) && entries[count].entry == to.entry+count && sources[count] == (place{from.pack, from.entry + count}) {
			count++
		}
		source, err := f.claim.file(from.pack)
		if err != nil {
			return err
		}
		length := spaceOf(entries[:count])
		if err := punch(f.file, to.offset(), length); err != nil {
			return err
		}
		if err := cowfs.CopyRange(ctx, f.file, to.offset(), source, from.offset(), length); err != nil {
			return err
		}
		f.markSound(entries[:count]...)
		entries, sources = entries[count:], sources[count:]
	}
	return nil
}

func (c *Claim) sourcesOf(entries []place) []place {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	sources := make([]place, len(entries))
	for i, to := range entries {
		sources[i] = c.found[to.content()]
	}
	return sources
}

// readIn fills an entry from a stream.
func (f *filler) readIn(ctx context.Context, to place, r io.Reader) error {
	if err := punch(f.file, to.offset(), to.content().space()); err != nil {
		return err
	}
	hash := sha256.New()
	out := &cowfs.SparseWriter{File: f.file, Offset: to.offset()}
	if err := copyExactly(ctx, io.MultiWriter(hash, out), r, to.content().Size); err != nil {
		return err
	}
	if [sha256.Size]byte(hash.Sum(nil)) != to.content().Sum {
		return fmt.Errorf("a file that arrived %w", ErrDamaged)
	}
	f.markSound(to)
	return nil
}

func (f *filler) markSound(entries ...place) {
	f.claim.store.mu.Lock()
	defer f.claim.store.mu.Unlock()
	for _, p := range entries {
		p.checked[p.entry], p.relied = now(), true
	}
}
