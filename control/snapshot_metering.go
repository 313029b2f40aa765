package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/node/capture"
)

// leastSnapshotBytes is the size of the smallest root disk. A user with less room is refused before any work.
const leastSnapshotBytes = 2 << 20

// metering counts a snapshot against its owner's quota while it is being made.
type metering struct {
	catalog *catalog.Catalog
	node    meteredNode
}

// meteredNode is what [metering] needs of this node.
type meteredNode interface {
	LoadImage(ctx context.Context, src node.ImageSource, progress func(string)) (image images.Image, release func(), err error)
	Keep(ctx context.Context, s *catalog.Snapshot, c *capture.Capture, commit func() error) error
}

// holdFor returns the share of its owner's quota that a snapshot has until its record counts.
func (m *metering) holdFor(s catalog.Snapshot) *catalog.Hold {
	return m.catalog.Hold(s.ID, s.CreatedBy, warren.UsageBuilds)
}

// loadImage has the node load an image for the meter's user, and stops once the meter is refused.
func (m *metering) loadImage(
	ctx context.Context, src node.ImageSource, meter *catalog.Meter, progress func(string),
) (images.Image, func(), error) {
	src.Owner = meter.User()
	return m.node.LoadImage(images.WithMeter(ctx, meter.Reach), src, progress)
}

// importFrom loads the image whose archive write produces, as it comes. write may close the archive before it returns.
// private is that of [images.Archive].
func (m *metering) importFrom(
	ctx context.Context, meter *catalog.Meter, private bool, write func(context.Context, *io.PipeWriter) error,
) (images.Image, func(), error) {
	writing, stop := context.WithCancel(ctx)
	defer stop()
	r, w := io.Pipe()
	var (
		writer   sync.WaitGroup
		writeErr error
	)
	writer.Go(func() {
		writeErr = write(writing, w)
		_ = w.CloseWithError(writeErr)
	})
	archive := &watchedReader{r: r}
	image, release, loadErr := m.loadImage(ctx, node.ImageSource{Archive: archive, Private: private}, meter, nil)
	if loadErr != nil && !archive.broken.Load() {
		stop()
		_ = r.Close()
		writer.Wait()
		return images.Image{}, nil, loadErr
	}
	// An archive can have padding after its end, though not without bound.
	_, _ = io.CopyN(io.Discard, r, 1<<20)
	_ = r.Close()
	writer.Wait()
	if writeErr != nil && loadErr == nil {
		release()
	}
	return image, release, cmp.Or(writeErr, loadErr)
}

// watchedReader notes that its source has failed, which then explains any failure of what reads it.
type watchedReader struct {
	r      io.Reader
	broken atomic.Bool
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.broken.Store(true)
	}
	return n, err
}

// meteredReader takes storage for all that is read from it.
type meteredReader struct {
	ctx   context.Context
	r     io.Reader
	meter *catalog.Meter
	read  int64
}

func (m *meteredReader) Read(p []byte) (int, error) {
	n, err := m.r.Read(p)
	m.read += int64(n)
	if refused := m.meter.Reach(m.ctx, m.read); refused != nil {
		return 0, refused
	}
	return n, err
}

// keep has the node store a capture as a snapshot, and records how much of that is its own, and not its image's.
func (m *metering) keep(ctx context.Context, s *catalog.Snapshot, staged *capture.Capture, commit func() error) error {
	return m.node.Keep(ctx, s, staged, func() error {
		if m.catalog.Version() >= 8 {
			s.DiskBytes = min(cowfs.Allocated(staged.Disk()), s.FSUsedBytes)
		}
		return commit()
	})
}

// stagedBytes is about what a capture will hold besides its image.
func stagedBytes(staged *capture.Capture) int64 {
	bytes := cowfs.Allocated(staged.Disk())
	if staged.Memory != nil {
		bytes += min(staged.MemoryBytes(), staged.Memory.Shape.MemBytes)
	}
	return bytes
}
