package images

import (
	"context"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images/internal/flatten"
	"github.com/warren-sandbox/warren/images/internal/meter"
	"github.com/warren-sandbox/warren/images/packs"
)

// packing is the making of one packed image.
type packing struct {
	store    *Store
	order    order
	claim    *packs.Claim
	budget   *flatten.Budget
	transfer *transfer
	// downloaded and spooled are what the image has added so far, as layers and as files.
	downloaded, spooled atomic.Int64
	counting            sync.Mutex
}

func (s *Store) pack(ctx context.Context, o order, p *plan, layers []flatten.Layer, t *transfer) error {
	if s.cfg.OwnLayersOnly {
		// With a pool of their own, such images stay apart from those that are made elsewhere or later.
		o.pool.Source += ", own layers only"
		o.ownLayersOnly = true
	}
	k := &packing{store: s, order: o, claim: s.Packs.Claim(), budget: flatten.NewBudget(flatten.DefaultLimits()), transfer: t}
	defer k.claim.Release()
	found := make([]*listed, len(layers))
	defer func() {
		for _, l := range found {
			if l != nil {
				l.release()
			}
		}
	}()
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(flatten.Parallel)
	for i, layer := range layers {
		group.Go(func() (err error) {
			found[i], err = k.list(groupCtx, layer, p.blobs[i])
			return layer.Wrap(err)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	t.writing()

	r := p.record
	image := packs.Image{Pool: o.pool, OwnLayersOnly: o.ownLayersOnly}
	var listings []*flatten.Listing
	for i, l := range found {
		listings = append(listings, l.Listing)
		image.Layers = append(image.Layers, l.Contents())
		key := o.listingKey(layers[i], p.blobs[i])
		// An image can have one layer twice.
		if !slices.ContainsFunc(r.Listings, func(other packs.Share) bool { return other.Pack == key }) {
			r.Listings = append(r.Listings, packs.Share{Pack: key, PackBytes: l.bytes, Bytes: l.bytes})
		}
	}
	tree, err := flatten.Merge(ctx, layers, listings, k.budget)
	if err != nil {
		return err
	}
	image.Visible = tree.Contents()
	return k.write(ctx, r, tree, k.claim.Plan(image))
}

// write stores what the packs lack, and then adds the image.
func (k *packing) write(ctx context.Context, r record, tree *flatten.Tree, layout *packs.Layout) error {
	var written int64
	err := layout.Store(ctx, func(bytes int64) error {
		written = bytes
		return meter.Report(ctx, bytes)
	})
	if err != nil {
		return err
	}
	return k.store.add(func(dir string) (_ record, err error) {
		root := filepath.Join(dir, PackedRootFile)
		if err := layout.WriteRoot(root, r.ID, tree.EROFS(layout.Extent)); err != nil {
			return r, err
		}
		r.Packs = layout.Description.Shares()
		// A filesystem that has yet to count the file's blocks must not make this zero.
		r.RootBytes = max(cowfs.Allocated(root), 1)
		if r.RootDigest, err = cowfs.Digest(ctx, root); err != nil {
			return r, err
		}
		return r, meter.Report(ctx, written+r.RootBytes)
	})
}

// list returns a layer's listing once the claim has all its contents: from this node, from another, or from the layer itself.
// The caller releases a result that is not nil, even with an error.
func (k *packing) list(ctx context.Context, layer flatten.Layer, blob ocispec.Descriptor) (*listed, error) {
	key := k.order.listingKey(layer, blob)
	known, err := k.recall(ctx, key)
	if err != nil {
		return nil, err
	}
	if known != nil {
		return known, k.admit(ctx, known.Listing, layer, blob)
	}
	turn, err := k.store.turns.take(ctx, key)
	if err != nil {
		return nil, err
	}
	defer turn.end()
	// Whoever had the turn before may have got it.
	known, err = k.recall(ctx, key)
	if err != nil {
		return nil, err
	}
	if known != nil {
		turn.end()
		return known, k.admit(ctx, known.Listing, layer, blob)
	}
	listing, err := k.fromPeers(ctx, turn, layer, blob)
	if err == nil && listing == nil {
		listing, err = k.read(ctx, layer, blob)
	}
	if err != nil {
		return nil, err
	}
	kept, err := k.store.keepListing(key, listing)
	if err != nil {
		return nil, err
	}
	return kept, meter.Report(ctx, k.spooled.Add(kept.bytes))
}

// recall returns a listing that the store has with all its contents, or else nil.
func (k *packing) recall(ctx context.Context, key string) (*listed, error) {
	known := k.store.listing(key)
	if known == nil {
		return nil, nil
	}
	missing, err := k.claim.Find(ctx, known.Contents())
	if err != nil || len(missing) > 0 {
		known.release()
		return nil, err
	}
	return known, nil
}

// admit lets the image have a layer that it doesn't read.
func (k *packing) admit(ctx context.Context, listing *flatten.Listing, layer flatten.Layer, blob ocispec.Descriptor) error {
	if err := prove(ctx, k.order.open, blob); err != nil {
		return err
	}
	k.transfer.advance(blob.Size)
	return listing.Admit(layer, k.budget)
}

// prove reads a layer's last byte, to show that this caller may have a cached copy.
func prove(ctx context.Context, open source, blob ocispec.Descriptor) error {
	body, err := open(ctx, blob)
	if err != nil {
		return err
	}
	defer body.Close()
	// Anyone may have a layer that really is empty.
	if blob.Size == 0 {
		return nil
	}
	if seeker, ok := body.(io.Seeker); ok {
		if _, err := seeker.Seek(blob.Size-1, io.SeekStart); err != nil {
			return err
		}
	}
	_, err = io.ReadFull(body, make([]byte, 1))
	return err
}

// read lists a layer from its own bytes, and spools the contents that are new to the pool.
func (k *packing) read(ctx context.Context, layer flatten.Layer, blob ocispec.Descriptor) (listing *flatten.Listing, _ error) {
	if err := meter.Report(ctx, k.downloaded.Add(blob.Size)); err != nil {
		return nil, err
	}
	err := k.withSpool(func(spool *packs.Spool) (err error) {
		listing, err = flatten.List(ctx, layer, k.budget, func(r io.Reader, size int64) (packs.Content, error) {
			return k.spool(ctx, spool, r, size)
		})
		return err
	})
	return listing, err
}

func (k *packing) withSpool(fill func(*packs.Spool) error) error {
	spool, err := k.claim.Spool(k.order.pool)
	if err != nil {
		return err
	}
	if err := fill(spool); err != nil {
		spool.Discard()
		return err
	}
	return spool.Close()
}

// spool counts a file before it is written, and takes that back if the pool turns out to have it.
func (k *packing) spool(ctx context.Context, spool *packs.Spool, r io.Reader, size int64) (packs.Content, error) {
	if err := k.countSpooled(ctx, size); err != nil {
		return packs.Content{}, err
	}
	content, kept, err := spool.Add(ctx, r, size)
	if !kept {
		k.spooled.Add(-size)
	}
	return content, err
}

// countSpooled counts one file at a time, and none that is refused, so that no other layer is blamed for it.
func (k *packing) countSpooled(ctx context.Context, size int64) error {
	k.counting.Lock()
	defer k.counting.Unlock()
	err := meter.Report(ctx, k.spooled.Add(size))
	if err != nil {
		k.spooled.Add(-size)
	}
	return err
}
