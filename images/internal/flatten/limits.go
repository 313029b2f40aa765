package flatten

import (
	"sync/atomic"

	"github.com/warren-sandbox/warren/internal/bytesize"
)

// Limits bounds what all the layers of one image may hold together.
type Limits struct {
	// Bytes bounds the uncompressed size, with holes counted as data.
	Bytes int64
	// Entries bounds the tar entries plus the parents that they imply.
	Entries int64
	// Metadata bounds the bytes of names, link targets and extended attributes.
	Metadata int64
}

// DefaultLimits returns the limits that docs/limits.md states.
func DefaultLimits() Limits {
	return Limits{Bytes: maxBytes, Entries: maxEntries, Metadata: maxMetadata}
}

const (
	maxBytes    = 64 << 30
	maxEntries  = 2_000_000
	maxMetadata = 256 << 20

	// tar2ext4 writes a wrong extent tree for a file over 42 GiB.
	maxFileSize = 32 << 30

	// These are Linux's own.
	maxName     = 255
	maxPath     = 4095
	maxSymlinks = 40
	maxMajor    = 1<<12 - 1
	maxMinor    = 1<<20 - 1

	// Placing an entry costs time by its depth, and by the length of the
	// symbolic links above it.
	maxDepth      = 256
	stepsPerEntry = 64

	// maxWindow bounds a zstd decoder's memory, at the zstd program's default.
	maxWindow = 128 << 20
)

// Budget counts one image's use of its limits. It is safe for concurrent use.
type Budget struct {
	limits                          Limits
	tarBytes, fileBytes             atomic.Int64
	entries, metadata, resolveSteps atomic.Int64
}

// NewBudget returns one of which nothing is spent.
func NewBudget(limits Limits) *Budget { return &Budget{limits: limits} }

func (b *Budget) spendBytes(used *atomic.Int64, n int64) error {
	if used.Add(n) > b.limits.Bytes {
		return refuse("the image unpacks to more than the limit of %s", bytesize.Size(b.limits.Bytes))
	}
	return nil
}

func (b *Budget) spendOn(e entry) error {
	if err := b.spendEntry(e.metadataSize()); err != nil {
		return err
	}
	return b.spendBytes(&b.fileBytes, e.size)
}

func (b *Budget) spendEntry(metadata int) error {
	if b.entries.Add(1) > b.limits.Entries {
		return refuse("the image has more than the limit of %d entries", b.limits.Entries)
	}
	if b.metadata.Add(int64(metadata)) > b.limits.Metadata {
		return refuse("the image's names and attributes take more than the limit of %s", bytesize.Size(b.limits.Metadata))
	}
	return nil
}

func (b *Budget) spendSteps(n int) error {
	if b.resolveSteps.Add(int64(n)) > b.limits.Entries*stepsPerEntry {
		return refuse("the image writes through too many symbolic links")
	}
	return nil
}
