package packs

import (
	"context"
	"errors"
	"os"

	"github.com/warren-sandbox/warren/cowfs"
)

// CopyVisible makes at path a pack that has nothing but what one root uses of it. It doesn't sync. On error nothing is left.
func (s *Store) CopyVisible(ctx context.Context, use Use, path string) error {
	c := s.Claim()
	defer c.Release()
	p, err := c.holdUse(use)
	if err != nil {
		return err
	}
	source, err := c.file(p)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = p.copyEntries(ctx, f, source, use.Entries)
	err = errors.Join(err, f.Close())
	if err != nil {
		_ = os.Remove(path)
	}
	return err
}

func (p *pack) copyEntries(ctx context.Context, to, from *os.File, entries entrySet) error {
	if err := p.frame(to); err != nil {
		return err
	}
	for entry := 0; entry < len(p.contents); entry++ {
		start, length := p.offsets[entry], int64(0)
		for ; entries.has(entry); entry++ {
			length += p.contents[entry].space()
		}
		if err := cowfs.CopyRange(ctx, to, start, from, start, length); err != nil {
			return err
		}
	}
	return nil
}
