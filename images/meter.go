package images

import (
	"context"

	"github.com/warren-sandbox/warren/images/internal/meter"
)

// WithMeter has a pull or an import under the context report what the image adds, as that comes to be known:
// as an archive, as layers, as files and as a root disk. An error from report ends the work.
//
// One user's pulls of one image share their work, which reports to the meter of the first. All of them get that meter's error.
func WithMeter(ctx context.Context, report func(ctx context.Context, bytes int64) error) context.Context {
	return meter.With(ctx, report)
}
