package packs

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"
)

// Check returns [ErrDamaged] unless the store has the files of a root's packs. It reads no contents, unless a pack has been remade.
func (s *Store) Check(root string, shares []Share) error {
	remade, err := s.checkFiles(shares)
	if err != nil || !remade {
		return err
	}
	return s.Verify(context.Background(), root, time.Time{})
}

func (s *Store) checkFiles(shares []Share) (remade bool, _ error) {
	for _, share := range shares {
		info, err := os.Stat(s.Path(share.Pack))
		s.mu.Lock()
		p := s.packs[share.Pack]
		whole := err == nil && p != nil && p.indexed && p.bytes == info.Size()
		remade = remade || whole && p.remade
		s.mu.Unlock()
		if !whole {
			return false, errMissing(share.Pack)
		}
	}
	return remade, nil
}

func errMissing(pack string) error {
	return fmt.Errorf("%w: pack %.12s of its files is missing or cut short", ErrDamaged, pack)
}

// Verify returns [ErrDamaged] unless the store has all the contents of a root. It reads those that
// it last read before oldest. A flattened disk has none. The error's message follows the name of what has the root.
func (s *Store) Verify(ctx context.Context, root string, oldest time.Time) error {
	info, err := os.Stat(root)
	if err != nil {
		return err
	}
	s.mu.Lock()
	kept, doubts := s.roots[nameOf(info)], s.doubts
	fresh := kept != nil && kept.doubts == doubts && kept.verified > max(oldest.Unix(), 0)
	s.mu.Unlock()
	if fresh {
		if _, err := s.checkFiles(kept.shares); err == nil {
			return nil
		}
	}
	since, err := s.verifyAll(ctx, root, oldest)
	if err == nil && kept != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		kept.verified, kept.doubts = since, doubts
	}
	return err
}

// verifyAll returns the Unix time at which the content that was read longest ago was.
func (s *Store) verifyAll(ctx context.Context, root string, oldest time.Time) (since int64, _ error) {
	d, err := Describe(root)
	if err != nil {
		return 0, err
	}
	c := s.Claim()
	defer c.Release()
	times := []int64{int64(now())}
	for _, use := range d.Uses {
		p, err := c.holdUse(use)
		if err != nil {
			return 0, err
		}
		if err := c.verify(ctx, p, use.Entries, oldest); err != nil {
			return 0, err
		}
		times = append(times, s.checkedSince(p, use.Entries))
	}
	return slices.Min(times), nil
}

func (s *Store) checkedSince(p *pack, entries entrySet) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	since := now()
	for entry := range entries.all() {
		since = min(since, p.checked[entry])
	}
	return int64(since)
}

func (c *Claim) verify(ctx context.Context, p *pack, entries entrySet, oldest time.Time) error {
	if _, err := c.file(p); err != nil {
		return err
	}
	for _, entry := range c.store.unchecked(p, entries, oldest) {
		sound, err := c.isSound(ctx, place{p, entry}, oldest)
		if err != nil {
			return err
		}
		if !sound {
			return fmt.Errorf("%w: a file in pack %.12s of its image doesn't match its digest", ErrDamaged, p.id)
		}
	}
	return nil
}

// doubt has every entry of a pack read before it is next relied on. It needs the store's lock.
func (s *Store) doubt(p *pack) {
	if slices.ContainsFunc(p.checked, func(when uint32) bool { return when != 0 }) {
		clear(p.checked)
		s.doubts++
	}
}

func (s *Store) unchecked(p *pack, entries entrySet, oldest time.Time) (unchecked []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for entry := range entries.all() {
		if int64(p.checked[entry]) <= max(oldest.Unix(), 0) {
			unchecked = append(unchecked, entry)
		}
	}
	return unchecked
}

// holdUse holds what a root uses of a pack, whose index the store must have.
func (c *Claim) holdUse(use Use) (*pack, error) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	p := c.store.packs[use.Pack]
	if p == nil || !p.indexed || use.Entries.end() > len(p.contents) {
		return nil, fmt.Errorf("%w: the index of pack %.12s of its image is missing", ErrDamaged, use.Pack)
	}
	c.holdPack(p)
	for entry := range use.Entries.all() {
		c.hold(place{p, entry})
	}
	return p, nil
}
