package images

import (
	"context"
	"os"

	"github.com/warren-sandbox/warren/images/internal/flatten"
)

// A listing stands for a layer in the cache. With the contents in packs, it is all that another image needs of that layer.

// listing returns nil if the store has none that is sound.
func (s *Store) listing(key string) *flatten.Listing {
	data, _ := os.ReadFile(s.in(listingsDir, key))
	listing, _ := flatten.ParseListing(data)
	return listing
}

func (s *Store) keepListing(key string, listing *flatten.Listing) error {
	data, err := listing.Bytes()
	if err != nil {
		return err
	}
	return s.writeListing(key, data)
}

// writeListing doesn't sync, since a listing has a checksum and can be made again.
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
	return os.Rename(f.Name(), s.in(listingsDir, key))
}

// copyListings gets those that the store lacks from another node, as far as that has them.
func (s *Store) copyListings(ctx context.Context, keys []string, from Peer) {
	for _, key := range keys {
		if _, err := os.Stat(s.in(listingsDir, key)); err == nil || !validID(key) {
			continue
		}
		if data, err := from.Listing(ctx, key); err == nil {
			_ = s.writeListing(key, data)
		}
	}
}
