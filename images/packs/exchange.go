package packs

import (
	"context"
	"io"
	"slices"

	"github.com/warren-sandbox/warren"
)

// batchContents bounds the contents in one request to a [Source].
const batchContents = 4096

// Source is another node's store.
type Source interface {
	// Index is its [Store.Index].
	Index(ctx context.Context, pack string) ([]byte, error)
	// Contents returns what its [Store.Send] writes.
	Contents(context.Context, []Content) (io.ReadCloser, error)
}

// Index returns that of a pack.
func (s *Store) Index(id string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.packs[id]
	if p == nil || !p.indexed {
		return nil, warren.Errorf(warren.ErrNotFound, "it has no pack %.12q", id)
	}
	return encodeIndex(p.pool, p.contents), nil
}

// Send writes contents end to end, from whichever packs have them.
func (s *Store) Send(ctx context.Context, w io.Writer, contents []Content) error {
	c := s.Claim()
	defer c.Release()
	missing, err := c.Find(ctx, contents)
	if err != nil {
		return err
	}
	if len(missing) > 0 {
		return warren.Errorf(warren.ErrNotFound, "it lacks %d of the files", len(missing))
	}
	for _, content := range contents {
		at := c.found[content]
		f, err := c.file(at.pack)
		if err != nil {
			return err
		}
		if err := at.copyOut(ctx, w, f); err != nil {
			return err
		}
	}
	return nil
}

// Download asks a source for contents, and has receive read each in turn.
func Download(ctx context.Context, source Source, contents []Content, receive func(Content, io.Reader) error) error {
	for batch := range slices.Chunk(contents, batchContents) {
		body, err := source.Contents(ctx, batch)
		if err != nil {
			return err
		}
		for _, content := range batch {
			if err = receive(content, body); err != nil {
				break
			}
		}
		_ = body.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

// Complete keeps a root that came from another node, and stores the contents that it needs. The source is asked only
// for those that no pack here has. room hears of each write first. What was stored before an error stays while the root does.
func (s *Store) Complete(ctx context.Context, root string, source Source, room func(bytes int64) error) error {
	d, err := Describe(root)
	if err != nil || !d.Packed() {
		return err
	}
	if err := s.Keep(root); err != nil {
		return err
	}
	c := s.Claim()
	defer c.Release()
	for _, use := range d.Uses {
		if err := c.ensureIndex(ctx, use.Pack, source); err != nil {
			return err
		}
		p, err := c.holdUse(use)
		if err != nil {
			return err
		}
		err = c.fill(ctx, p, use.Entries, func(f *filler, lacking []place) error {
			if err := room(spaceOf(lacking)); err != nil {
				return err
			}
			return f.obtain(ctx, lacking, source)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Claim) ensureIndex(ctx context.Context, id string, source Source) error {
	s := c.store
	s.mu.Lock()
	p := s.packOf(id)
	c.holdPack(p)
	indexed := p.indexed
	s.mu.Unlock()
	if indexed {
		return nil
	}
	data, err := source.Index(ctx, id)
	if err != nil {
		return err
	}
	pool, contents, err := parseIndex(id, data)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.index(p, pool, contents)
	return nil
}

// obtain fills entries from other packs, and what is left from a source.
func (f *filler) obtain(ctx context.Context, entries []place, source Source) error {
	var (
		local  []place
		remote []Content
	)
	places := map[Content]place{}
	for _, to := range entries {
		found, err := f.claim.find(ctx, to.content(), func(other *pack) bool { return other != to.pack })
		if err != nil {
			return err
		}
		if found {
			local = append(local, to)
		} else {
			remote = append(remote, to.content())
			places[to.content()] = to
		}
	}
	if err := f.copyIn(ctx, local); err != nil {
		return err
	}
	return Download(ctx, source, remote, func(content Content, r io.Reader) error { return f.readIn(ctx, places[content], r) })
}
