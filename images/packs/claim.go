package packs

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"
)

// Claim keeps the contents that a piece of work has found or made, until it is released. It is safe for concurrent use.
type Claim struct {
	store *Store

	// The store's lock guards these.
	held map[*pack]entrySet
	// files has the packs that it has found to be whole, and broken why others are not.
	files  map[*pack]*os.File
	broken map[*pack]error
	// found has a sound copy of each content that was asked for.
	found map[Content]place
}

// Claim returns one that holds nothing yet.
func (s *Store) Claim() *Claim {
	return &Claim{
		store: s, held: map[*pack]entrySet{}, files: map[*pack]*os.File{}, broken: map[*pack]error{}, found: map[Content]place{},
	}
}

// Release ends the claim.
func (c *Claim) Release() {
	s := c.store
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range c.files {
		_ = f.Close()
	}
	for p, entries := range c.held {
		p.count(entries, -1)
		if p.spool != nil && p.users == 0 {
			s.forget(p)
			_ = p.spool.Close()
		}
	}
	clear(c.files)
	clear(c.held)
}

// holdPack and hold need the store's lock.
func (c *Claim) holdPack(p *pack) {
	if _, held := c.held[p]; !held {
		c.held[p] = nil
		p.users++
	}
}

func (c *Claim) hold(p place) {
	c.holdPack(p.pack)
	entries := c.held[p.pack]
	if !entries.has(p.entry) {
		entries.add(p.entry)
		c.held[p.pack] = entries
		p.refs[p.entry]++
	}
}

// Find holds a copy of each content that the store has, in any pool, and returns the others.
func (c *Claim) Find(ctx context.Context, contents []Content) (missing []Content, _ error) {
	isMissing := map[Content]bool{}
	for _, content := range contents {
		if isMissing[content] {
			continue
		}
		found, err := c.find(ctx, content, func(*pack) bool { return true })
		if err != nil {
			return nil, err
		}
		if !found {
			missing = append(missing, content)
			isMissing[content] = true
		}
	}
	return missing, nil
}

// find holds a sound copy of a content in a pack that suits, and reports whether the claim has one.
func (c *Claim) find(ctx context.Context, content Content, suits func(*pack) bool) (bool, error) {
	found, unchecked := c.findChecked(content, suits)
	if found {
		return true, nil
	}
	s := c.store
	for _, p := range unchecked {
		if !c.holdIfUsed(p) {
			continue
		}
		sound, err := c.isSound(ctx, p, time.Time{})
		if err != nil {
			return false, err
		}
		if sound {
			s.mu.Lock()
			c.found[content] = p
			s.mu.Unlock()
			return true, nil
		}
	}
	return false, nil
}

// findChecked is [Claim.find] among the copies that need no reading. If there is none, it returns the others.
func (c *Claim) findChecked(content Content, suits func(*pack) bool) (found bool, unchecked []place) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if _, found := c.found[content]; found {
		return true, nil
	}
	for p := range c.store.placesOf(content) {
		switch {
		case p.refs[p.entry] == 0 || !suits(p.pack):
		case p.checked[p.entry] == 0, p.spool == nil && c.files[p.pack] == nil:
			unchecked = append(unchecked, p)
		default:
			c.hold(p)
			c.found[content] = p
			return true, nil
		}
	}
	return false, unchecked
}

// holdIfUsed holds an entry unless it is a hole, or about to be one.
func (c *Claim) holdIfUsed(p place) bool {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if p.refs[p.entry] == 0 {
		return false
	}
	c.hold(p)
	return true
}

// isSound reports whether an entry that the claim holds matches its hash. It reads it unless that was done after oldest.
func (c *Claim) isSound(ctx context.Context, p place, oldest time.Time) (bool, error) {
	f, err := c.file(p.pack)
	if errors.Is(err, ErrDamaged) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	s := c.store
	s.mu.Lock()
	checked := p.checked[p.entry]
	s.mu.Unlock()
	if checked != 0 && int64(checked) > oldest.Unix() {
		return true, nil
	}
	hash := sha256.New()
	// An error in reading is taken for bad sectors.
	err = p.copyOut(ctx, hash, f)
	if ctx.Err() != nil {
		return false, context.Cause(ctx)
	}
	sound := err == nil && [sha256.Size]byte(hash.Sum(nil)) == p.content().Sum
	s.mu.Lock()
	defer s.mu.Unlock()
	p.checked[p.entry] = 0
	if sound {
		p.checked[p.entry] = now()
	} else if checked != 0 {
		s.doubts++
	}
	return sound, nil
}

func now() uint32 { return uint32(time.Now().Unix()) }

// file returns a pack's file, for reading until the claim is released. The error is [ErrDamaged] if that is missing or cut short.
func (c *Claim) file(p *pack) (*os.File, error) {
	if p.spool != nil {
		return p.spool, nil
	}
	s := c.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.files[p] != nil || c.broken[p] != nil {
		return c.files[p], c.broken[p]
	}
	f, err := os.Open(s.Path(p.id))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err == nil && p.isFramed(f) {
		c.files[p] = f
		return f, nil
	}
	if err == nil {
		_ = f.Close()
	}
	s.doubt(p)
	c.broken[p] = errMissing(p.id)
	return nil, c.broken[p]
}

// mended says that a pack's file is whole now.
func (c *Claim) mended(p *pack) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	delete(c.broken, p)
}

const bufferBytes = 256 << 10

var buffers = sync.Pool{New: func() any { return new([bufferBytes]byte) }}

// copyOut reads the entry from its pack's file.
func (p place) copyOut(ctx context.Context, w io.Writer, f *os.File) error {
	return copyExactly(ctx, w, io.NewSectionReader(f, p.offset(), p.content().Size), p.content().Size)
}

// copyExactly writes whole buffers, but for the last.
func copyExactly(ctx context.Context, w io.Writer, r io.Reader, size int64) error {
	buffer := buffers.Get().(*[bufferBytes]byte)
	defer buffers.Put(buffer)
	for ; size > 0; size -= bufferBytes {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		piece := buffer[:min(size, bufferBytes)]
		_, err := io.ReadFull(r, piece)
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		}
		if err != nil {
			return err
		}
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}
