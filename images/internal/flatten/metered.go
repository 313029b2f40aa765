package flatten

import (
	"context"
	"io"

	sizes "github.com/warren-sandbox/warren/images/internal/meter"
)

// reportFiles reports the size of the files that have been met so far in all the layers.
func (b *Budget) reportFiles(ctx context.Context) error { return sizes.Report(ctx, b.fileBytes.Load()) }

// meteredDisk reports how far the root disk will reach, before each write to it.
type meteredDisk struct {
	ctx  context.Context
	file *sparseFile
	w    io.Writer
}

func (d meteredDisk) Write(p []byte) (int, error) {
	if err := sizes.Report(d.ctx, d.file.Offset+int64(len(p))); err != nil {
		return 0, err
	}
	return d.w.Write(p)
}
