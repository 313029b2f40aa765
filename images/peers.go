package images

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images/internal/flatten"
	"github.com/warren-sandbox/warren/images/packs"
)

// Peers are the other nodes of a cluster.
type Peers interface {
	// WithLayer returns one whose [Store.AwaitLayer] finds a layer, besides those that were tried, or nil if none does.
	WithLayer(ctx context.Context, key string, tried []Peer) Peer
}

// Peer is another node's store.
type Peer interface {
	packs.Source
	// Listing is its [Store.Listing].
	Listing(ctx context.Context, key string) ([]byte, error)
}

// AwaitLayer reports whether the store has a layer, once a pull that is getting it has ended.
// Of any two nodes, one must lead the other, and the order must have no circle.
func (s *Store) AwaitLayer(ctx context.Context, key string, askerLeads bool) (bool, error) {
	if t := s.turns.toAwait(key, askerLeads); t != nil {
		if err := t.await(ctx); err != nil {
			return false, err
		}
	}
	_, err := os.Stat(s.in(listingsDir, key))
	return validID(key) && err == nil, nil
}

// Listing returns a layer's listing, as it is stored.
func (s *Store) Listing(key string) ([]byte, error) {
	if !validID(key) {
		return nil, warren.Invalidf("key", "%.80q names no layer", key)
	}
	data, err := os.ReadFile(s.in(listingsDir, key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, warren.Errorf(warren.ErrNotFound, "it has no layer %.12s", key)
	}
	return data, err
}

// fromPeers gets a layer from another node. It returns nil if the layer is to be downloaded.
func (k *packing) fromPeers(ctx context.Context, t *turn, layer flatten.Layer, blob ocispec.Descriptor) (*flatten.Listing, error) {
	if k.store.Peers == nil || k.order.registry == "" {
		return nil, nil
	}
	var tried []Peer
	for {
		peer := k.store.Peers.WithLayer(ctx, t.key, tried)
		if peer == nil && t.beginDownload() {
			return nil, nil
		}
		if peer == nil {
			continue
		}
		// The caller shows that it may have the layer before anything is copied for it.
		if err := prove(ctx, k.order.open, blob); err != nil {
			return nil, err
		}
		listing, err := k.copyFrom(ctx, peer, t.key)
		if err == nil {
			k.transfer.advance(blob.Size)
			return listing, listing.Admit(layer, k.budget)
		}
		if errors.Is(err, warren.ErrOverQuota) || errors.Is(err, warren.ErrNoCapacity) {
			return nil, err
		}
		tried = append(tried, peer)
	}
}

// copyFrom asks a peer only for the contents that this node lacks.
func (k *packing) copyFrom(ctx context.Context, peer Peer, key string) (*flatten.Listing, error) {
	data, err := peer.Listing(ctx, key)
	if err != nil {
		return nil, err
	}
	listing, err := flatten.ParseListing(data)
	if err != nil {
		return nil, err
	}
	missing, err := k.claim.Find(ctx, listing.Contents())
	if err != nil {
		return nil, err
	}
	err = k.withSpool(func(spool *packs.Spool) error {
		return packs.Download(ctx, peer, missing, func(want packs.Content, r io.Reader) error {
			got, err := k.spool(ctx, spool, r, want.Size)
			if err == nil && got != want {
				return packs.ErrDamaged
			}
			return err
		})
	})
	return listing, err
}
