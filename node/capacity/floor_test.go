package capacity_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/capacity"
)

func TestWritesThatAreStillInThePageCacheCountAgainstTheFloor(t *testing.T) {
	for _, kind := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(kind, func(t *testing.T) {
			dir := testenv.Filesystem(t, kind, 512<<20)
			_, free, err := capacity.DiskSpace(dir)
			testenv.Must(t, err)
			ledger, err := capacity.New(capacity.Config{Dir: dir, MinFreeDisk: free - 16<<20})
			testenv.Must(t, err)
			testenv.Must(t, ledger.AboveFloor(t.Context(), func(context.Context) error { return nil }))

			err = ledger.AboveFloor(t.Context(), func(ctx context.Context) error {
				testenv.Must(t, os.WriteFile(filepath.Join(dir, "file"), make([]byte, 20<<20), 0o600))
				_, err := ledger.Writer(io.Discard).Write([]byte("more"))
				testenv.Fails(t, err, warren.ErrNoCapacity, "--min-free-disk")
				testenv.Eventually(t, "the write is told to end", func() bool { return ctx.Err() != nil })
				return ctx.Err()
			})
			testenv.Fails(t, err, warren.ErrNoCapacity, "--min-free-disk")
		})
	}
}
