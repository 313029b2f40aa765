package images

import (
	"context"

	"github.com/warren-sandbox/warren/images/internal/meter"
)

// WithMeter has a pull or an import under the context report the image's size as that comes to be known: as an archive,
// as layers, as files and as a root disk. Each is reported before it is stored, and an error from report ends the work.
//
// Pulls of one image share their work, which reports to the meter of the first. All of them get that meter's error.
func WithMeter(ctx context.Context, report func(ctx context.Context, bytes int64) error) context.Context {
	return meter.With(ctx, report)
}

// reportLayers reports the size of the layers as they are sent, which is known before any is.
func (p *plan) reportLayers(ctx context.Context) error {
	var total int64
	for _, blob := range p.blobs {
		total += blob.Size
	}
	return meter.Report(ctx, total)
}
