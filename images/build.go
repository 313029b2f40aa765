package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync/atomic"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images/internal/flatten"
	"github.com/warren-sandbox/warren/images/internal/meter"
	"github.com/warren-sandbox/warren/images/packs"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

// order is an image that a user wants, and where it is.
type order struct {
	root ocispec.Descriptor
	open source
	// origin is the repository, or the kind of place. It keeps the image apart from one that only claims its digest.
	origin string
	// registry is the host of a pulled image's registry, and is otherwise empty.
	registry string
	pool     packs.Pool
	// ownLayersOnly is that of [packs.Image], whatever the store's setting.
	ownLayersOnly bool
	flatten       bool
	// id, if it is set, is the one that the image had before.
	id string
}

func (s *Store) mustFlatten() bool { return s.cfg.Flatten != nil && s.cfg.Flatten() }

// packedID needs only the digest that the image is named by, so a cached image is found with no request.
func (s *Store) packedID(o order) string {
	return newID(packedRecipe, o.pool.Owner, o.pool.Source, o.origin, o.root.Digest.String(), fmt.Sprint(s.cfg.OwnLayersOnly))
}

// listingKey names a layer in the cache. It has the registry's host, because anyone can run a registry that
// claims to have any digest. It has all else that a manifest claims too, so that a false claim finds nothing and spoils nothing.
func (o order) listingKey(layer flatten.Layer, blob ocispec.Descriptor) string {
	return digest.FromString(fmt.Sprintln(o.registry, blob.Digest, blob.Size, layer.DiffID)).Encoded()
}

// fill returns the image of an order, and builds it if the store lacks it.
func (s *Store) fill(ctx context.Context, o order, progress func(string)) (Image, func(), error) {
	var p *plan
	id := o.id
	switch {
	case id != "":
	case o.flatten:
		var err error
		if p, err = readPlan(ctx, o.open, o.root); err != nil {
			return Image{}, nil, err
		}
		id = newID(flattenedRecipe, o.origin, o.root.Digest.String(), p.configDigest.String())
	default:
		id = s.packedID(o)
	}
	build := func(ctx context.Context, report func(string)) (_ struct{}, err error) {
		if p == nil {
			if p, err = readPlan(ctx, o.open, o.root); err != nil {
				return struct{}{}, err
			}
		}
		p.record.ID = id
		return struct{}{}, s.build(ctx, o, p, report)
	}
	// A build runs on its first caller's quota, and on that caller's archive.
	key := fmt.Sprintln(id, o.id, o.pool.Owner)
	return s.obtain(ctx, id, func() (err error) {
		if o.origin == fromArchive {
			_, err = build(ctx, progress)
		} else {
			_, err = s.builds.Do(ctx, key, progress, build)
		}
		return err
	})
}

// build makes the plan's image, and adds it to the store.
func (s *Store) build(ctx context.Context, o order, p *plan, report func(string)) error {
	t := &transfer{report: report, verb: "read"}
	if o.registry != "" {
		t.verb = "pulled"
	}
	layers := make([]flatten.Layer, len(p.blobs))
	for i, blob := range p.blobs {
		t.total += blob.Size
		if o.registry != "" {
			p.record.Layers = append(p.record.Layers, blob.Digest)
		}
		layers[i] = flatten.Layer{
			Name:   fmt.Sprintf("layer %d (%.19s)", i+1, blob.Digest),
			DiffID: p.config.RootFS.DiffIDs[i],
			Open:   func(ctx context.Context) (io.ReadCloser, error) { return t.open(ctx, o.open, blob) },
		}
	}
	t.advance(0)
	return s.cfg.Floor.AboveFloor(ctx, func(ctx context.Context) error {
		if !o.flatten {
			return s.pack(ctx, o, p, layers, t)
		}
		if err := meter.Report(ctx, t.total); err != nil {
			return err
		}
		return s.add(func(dir string) (record, error) {
			return p.record, flatten.Write(ctx, filepath.Join(dir, rootDiskFile), layers, flatten.DefaultLimits(), t.writing)
		})
	})
}

// transfer reads the layers of one image, and reports how far that has got.
type transfer struct {
	report func(string)
	verb   string
	total  int64
	done   atomic.Int64
}

func (t *transfer) advance(n int64) {
	if done := t.done.Add(n); n == 0 || done>>20 != (done-n)>>20 || done == t.total {
		t.report(fmt.Sprintf("%s %s of %s", t.verb, bytesize.Size(done), bytesize.Size(t.total)))
	}
}

func (t *transfer) writing() { t.report("writing the root disk") }

func (t *transfer) open(ctx context.Context, open source, blob ocispec.Descriptor) (io.ReadCloser, error) {
	body, err := open(ctx, blob)
	if err != nil {
		return nil, err
	}
	return &layerReader{Closer: body, body: io.LimitReader(body, blob.Size), verifier: blob.Digest.Verifier(), transfer: t}, nil
}

// layerReader fails at its end if the layer doesn't match its digest.
type layerReader struct {
	io.Closer
	body     io.Reader
	verifier digest.Verifier
	transfer *transfer
}

func (r *layerReader) Read(p []byte) (int, error) {
	n, err := r.body.Read(p)
	if n > 0 {
		_, _ = r.verifier.Write(p[:n])
		r.transfer.advance(int64(n))
	}
	if errors.Is(err, io.EOF) && !r.verifier.Verified() {
		err = warren.Errorf(warren.ErrInvalid, "it is corrupt: what arrived doesn't match its digest")
	}
	return n, err
}
