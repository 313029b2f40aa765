package images

import (
	"context"
	"os"

	"github.com/warren-sandbox/warren/images/internal/flatten"
)

// A listing stands for a layer in the cache. With the contents in packs, it is all that another image needs of that layer.
//
// One is stored only while an image or a pull keeps its contents. Otherwise, whether a later
// pull downloads the layer would tell its registry whether some user has files with those bytes.

// listed is a layer's listing, which stays in the cache until release.
type listed struct {
	*flatten.Listing
	// bytes is its size there.
	bytes   int64
	release func()
}

// listing returns nil if the store has none that is sound.
func (s *Store) listing(key string) *listed {
	release := s.hold(key)
	data, _ := os.ReadFile(s.in(listingsDir, key))
	listing, err := flatten.ParseListing(data)
	if err != nil {
		release()
		return nil
	}
	return &listed{listing, int64(len(data)), release}
}

// keepListing stores a listing, which goes at its release unless an image names it by then.
func (s *Store) keepListing(key string, listing *flatten.Listing) (*listed, error) {
	data, err := listing.Bytes()
	if err != nil {
		return nil, err
	}
	release := s.hold(key)
	if err := s.writeListing(key, data); err != nil {
		release()
		return nil, err
	}
	return &listed{listing, int64(len(data)), release}, nil
}

// writeListing needs the listing to be held. It doesn't sync, since a listing has a checksum and can be made again.
func (s *Store) writeListing(key string, data []byte) error {
	f, err := os.CreateTemp(s.in(stageDir), "listing-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if _, err := f.Write(data); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending[key] = true
	return os.Rename(f.Name(), s.in(listingsDir, key))
}

// copyListing gets one that the store lacks from another node, if that has it.
func (s *Store) copyListing(ctx context.Context, key string, from Peer) {
	if _, err := os.Stat(s.in(listingsDir, key)); err == nil || !validID(key) {
		return
	}
	if data, err := from.Listing(ctx, key); err == nil {
		_ = s.writeListing(key, data)
	}
}
