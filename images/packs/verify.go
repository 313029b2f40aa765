package packs

import (
	"context"
	"fmt"
	"time"
)

// Verify returns [ErrDamaged] unless the store has all the contents of a root. It reads those that
// it last read before oldest. A flattened disk has none. The error's message follows the name of what has the root.
func (s *Store) Verify(ctx context.Context, root string, oldest time.Time) error {
	d, err := Describe(root)
	if err != nil || !d.Packed() {
		return err
	}
	c := s.Claim()
	defer c.Release()
	for _, use := range d.Uses {
		p, err := c.holdUse(use)
		if err != nil {
			return err
		}
		if err := c.verify(ctx, p, use.Entries, oldest); err != nil {
			return err
		}
	}
	return nil
}

func (c *Claim) verify(ctx context.Context, p *pack, entries entrySet, oldest time.Time) error {
	f, err := c.file(p)
	if err != nil && !isDamage(err) {
		return err
	}
	if err != nil || !p.isFramed(f) {
		c.store.doubt(p)
		return fmt.Errorf("%w: pack %.12s of its image is missing or cut short", ErrDamaged, p.id)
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

// doubt has every entry of a pack read before it is next relied on.
func (s *Store) doubt(p *pack) {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(p.checked)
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
