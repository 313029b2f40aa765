package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/containerd/containerd/v2/core/content"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/images/archive"
	"github.com/containerd/containerd/v2/plugins/content/local"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images/internal/flatten"
	"github.com/warren-sandbox/warren/images/internal/meter"
	"github.com/warren-sandbox/warren/images/internal/space"
	"github.com/warren-sandbox/warren/images/packs"
)

// fromArchive is the origin of an imported image.
const fromArchive = "from an archive"

// Archive is an OCI layout or a `docker save` archive that has one image: plain, gzip or zstd.
type Archive struct {
	io.Reader
	// Owner is the user who is to have the image.
	Owner string
	// Private keeps its files from the guests of the owner's other images, unless those have them too.
	Private bool
}

// Import takes the image in an archive.
func (s *Store) Import(ctx context.Context, a Archive, progress func(string)) (_ Image, release func(), err error) {
	defer func() {
		if errdefs.IsNotFound(err) {
			err = warren.Errorf(warren.ErrInvalid, "the archive is incomplete or corrupt: %w", err)
		}
		if err != nil {
			err = fmt.Errorf("import the image: %w", err)
		}
	}()
	if progress == nil {
		progress = func(string) {}
	}
	stage, err := os.MkdirTemp(s.in(stageDir), "archive-")
	if err != nil {
		return Image{}, nil, space.Explain(err)
	}
	defer os.RemoveAll(stage)
	// The blobs are kept under the digests that they really have, whatever the archive calls them.
	blobs, err := local.NewStore(stage)
	if err != nil {
		return Image{}, nil, err
	}
	progress("reading the archive")
	root, err := unpack(ctx, blobs, a, s.cfg.Floor.Writer(space.Writer(io.Discard, stage)))
	if err != nil {
		return Image{}, nil, err
	}
	p, err := readPlan(ctx, sourceOf(blobs), root)
	if err != nil {
		return Image{}, nil, err
	}
	// An archive gets a cached layer or image only if it has the same itself.
	for _, blob := range p.blobs {
		if _, err := blobs.Info(ctx, blob.Digest); err != nil {
			return Image{}, nil, err
		}
	}
	o := order{root: root, open: sourceOf(blobs), origin: fromArchive, pool: packs.Pool{Owner: a.Owner, Source: "archives"}}
	if a.Private {
		o.pool.Source, o.ownLayersOnly = "private archives", true
	}
	o.flatten = s.mustFlatten()
	return s.fill(ctx, o, progress)
}

// unpack puts an archive's blobs in a store, and returns its one image. All that it reads is written to guard, which can end it.
func unpack(ctx context.Context, blobs content.Store, r io.Reader, guard io.Writer) (ocispec.Descriptor, error) {
	top, index, err := importIndex(ctx, blobs, r, guard)
	err = space.Explain(err)
	classified := errors.Is(err, warren.ErrNoCapacity) || errors.Is(err, warren.ErrOverQuota) || errors.Is(err, warren.ErrInvalid)
	if classified || err != nil && ctx.Err() != nil {
		return top, err
	}
	if err != nil {
		return top, warren.Errorf(warren.ErrInvalid, "it isn't a whole OCI layout or `docker save` archive: %w", err)
	}

	// One image can be listed under several tags, beside other platforms' and attestations.
	found := map[digest.Digest]bool{}
	for _, desc := range index.Manifests {
		isImage := ctrimages.IsManifestType(desc.MediaType) || ctrimages.IsIndexType(desc.MediaType)
		if isImage && (len(index.Manifests) == 1 || desc.Platform == nil || platforms.Only(platform).Match(*desc.Platform)) {
			found[desc.Digest] = true
			top = desc
		}
	}
	if len(found) != 1 {
		return top, warren.Errorf(warren.ErrInvalid, "the archive holds %d images for %s; save exactly one",
			len(found), platforms.Format(platform))
	}
	return top, nil
}

// importIndex stores an archive's blobs, and reads the index that lists its images.
func importIndex(
	ctx context.Context, blobs content.Store, r io.Reader, guard io.Writer,
) (top ocispec.Descriptor, index ocispec.Index, err error) {
	plain, err := flatten.Decompress(r)
	if err != nil {
		return top, index, err
	}
	defer plain.Close()
	top, err = archive.ImportIndex(ctx, blobs, io.TeeReader(meter.Reader(ctx, newMembers(plain)), guard))
	if err != nil {
		return top, index, err
	}
	data, err := content.ReadBlob(ctx, &documents{open: sourceOf(blobs)}, top)
	if err != nil {
		return top, index, err
	}
	err = json.Unmarshal(data, &index)
	return top, index, err
}
