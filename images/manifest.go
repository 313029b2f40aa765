package images

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

const (
	// maxDocumentBytes bounds an index, a manifest or a configuration, and
	// maxDocuments how many of them one image may have read.
	maxDocumentBytes = 8 << 20
	maxDocuments     = 64
	maxLayers        = 512
	// maxPackedBytes bounds an image's layers as they are sent, and an archive. It is twice what they may unpack to.
	maxPackedBytes = 128 << 30
	// maxSettingsBytes bounds what of a configuration is kept in the catalog and
	// sent with every command.
	maxSettingsBytes = 256 << 10
)

var platform = ocispec.Platform{OS: "linux", Architecture: runtime.GOARCH}

// source opens an image's blobs. It verifies nothing.
type source func(context.Context, ocispec.Descriptor) (io.ReadCloser, error)

func sourceOf(provider content.Provider) source {
	return func(ctx context.Context, desc ocispec.Descriptor) (io.ReadCloser, error) {
		blob, err := provider.ReaderAt(ctx, desc)
		if err != nil {
			return nil, err
		}
		return struct {
			io.Reader
			io.Closer
		}{content.NewReader(blob), blob}, nil
	}
}

// documents reads an image's JSON from a source, bounded and verified.
type documents struct {
	open source
	read int
	// failed is the source's own error, which the caller of ReaderAt may reword.
	failed error
}

func (d *documents) ReaderAt(ctx context.Context, desc ocispec.Descriptor) (content.ReaderAt, error) {
	d.read++
	if d.read > maxDocuments || desc.Size < 0 || desc.Size > maxDocumentBytes {
		return nil, warren.Errorf(warren.ErrInvalid, "its manifests are too large or too many")
	}
	if err := desc.Digest.Validate(); err != nil {
		return nil, warren.Errorf(warren.ErrInvalid, "it names a blob by the bad digest %q", desc.Digest)
	}
	var data []byte
	blob, err := d.open(ctx, desc)
	if err == nil {
		defer blob.Close()
		data, err = io.ReadAll(io.LimitReader(blob, desc.Size))
	}
	if err != nil {
		d.failed = fmt.Errorf("read %s: %w", desc.Digest, err)
		return nil, d.failed
	}
	if desc.Digest.Algorithm().FromBytes(data) != desc.Digest {
		return nil, warren.Errorf(warren.ErrInvalid, "%s is corrupt: it doesn't match its digest", desc.Digest)
	}
	return document{bytes.NewReader(data)}, nil
}

type document struct{ *bytes.Reader }

func (document) Close() error { return nil }

// plan is an image's manifest and configuration, for this processor.
type plan struct {
	record       record
	blobs        []ocispec.Descriptor
	config       ocispec.Image
	configDigest digest.Digest
}

// readPlan finds this processor's image under root. Its record has no ID yet.
func readPlan(ctx context.Context, open source, root ocispec.Descriptor) (*plan, error) {
	docs := &documents{open: open}
	manifest, err := ctrimages.Manifest(ctx, docs, root, platforms.Only(platform))
	switch {
	case docs.failed != nil:
		return nil, docs.failed
	case errdefs.IsNotFound(err) && (ctrimages.IsIndexType(root.MediaType) || ctrimages.IsManifestType(root.MediaType)):
		return nil, warren.Errorf(warren.ErrInvalid, "it has no image for %s", platforms.Format(platform))
	case err != nil:
		return nil, warren.Errorf(warren.ErrInvalid, "its manifest can't be used: %w", err)
	case !ctrimages.IsConfigType(manifest.Config.MediaType):
		return nil, warren.Errorf(warren.ErrInvalid, "it is an artifact of type %q, not a container image", manifest.Config.MediaType)
	}
	data, err := content.ReadBlob(ctx, docs, manifest.Config)
	if err != nil {
		return nil, err
	}
	p := &plan{blobs: manifest.Layers, configDigest: manifest.Config.Digest}
	if err := json.Unmarshal(data, &p.config); err != nil {
		return nil, warren.Errorf(warren.ErrInvalid, "its configuration is malformed: %w", err)
	}
	p.record = settings(p.config.Config)
	p.record.Digest = root.Digest.String()
	return p, p.check()
}

func (p *plan) check() error {
	has := p.config.Platform
	stated := has.OS != "" && has.Architecture != ""
	if stated && !platforms.Only(platform).Match(ocispec.Platform{OS: has.OS, Architecture: has.Architecture}) {
		return warren.Errorf(warren.ErrInvalid, "it is built for %s, and this node runs %s",
			platforms.Format(has), platforms.Format(platform))
	}
	if len(p.blobs) != len(p.config.RootFS.DiffIDs) || len(p.blobs) > maxLayers {
		return warren.Errorf(warren.ErrInvalid, "its manifest has %d layers and its configuration %d; they must agree, at %d or fewer",
			len(p.blobs), len(p.config.RootFS.DiffIDs), maxLayers)
	}
	room := int64(maxPackedBytes)
	for i, blob := range p.blobs {
		if blob.Digest.Validate() != nil || p.config.RootFS.DiffIDs[i].Validate() != nil || blob.Size < 0 {
			return warren.Errorf(warren.ErrInvalid, "layer %d has a bad digest or size", i+1)
		}
		room -= blob.Size
		if room < 0 {
			return warren.Errorf(warren.ErrInvalid, "its layers take more than the limit of %s", bytesize.Size(maxPackedBytes))
		}
		if strings.HasSuffix(blob.MediaType, "+encrypted") {
			return warren.Errorf(warren.ErrInvalid, "layer %d is encrypted; decrypt the image first", i+1)
		}
	}
	if data, _ := json.Marshal(p.record); len(data) > maxSettingsBytes {
		return warren.Errorf(warren.ErrInvalid, "its ENV, ENTRYPOINT and CMD take over %d KiB", maxSettingsBytes>>10)
	}
	return nil
}

func settings(c ocispec.ImageConfig) record {
	r := record{
		Run:    warren.RunConfig{User: c.User},
		Config: warren.ImageConfig{Entrypoint: c.Entrypoint, Cmd: c.Cmd, ExposedPorts: slices.Sorted(maps.Keys(c.ExposedPorts))},
	}
	if c.WorkingDir != "" {
		r.Run.WorkDir = path.Join("/", c.WorkingDir)
	}
	for _, pair := range c.Env {
		if name, value, ok := strings.Cut(pair, "="); ok && name != "" {
			if r.Run.EnvVars == nil {
				r.Run.EnvVars = map[string]string{}
			}
			r.Run.EnvVars[name] = value
		}
	}
	return r
}
