package capacity

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
)

const (
	// fastestFill is the most bytes that writers are taken to add to a disk in a second.
	fastestFill = 8 << 30
	// These bound the time between two looks at the disk.
	shortestLook = 10 * time.Millisecond
	longestLook  = 5 * time.Second
)

// NextLook returns how long a disk can go unwatched before writers could have used up headroom.
func NextLook(headroom int64) time.Duration {
	seconds := min(float64(headroom)/fastestFill, longestLook.Seconds())
	return max(time.Duration(max(seconds, 0)*float64(time.Second)), shortestLook)
}

// MinFreeDisk is the floor that writers must leave free.
func (l *Ledger) MinFreeDisk() int64 { return l.cfg.MinFreeDisk }

// AboveFloor runs write, and ends its context if the free space falls under the floor
// meanwhile. The error is then [warren.ErrNoCapacity]. A check before a long write is
// not enough, because others write at the same time.
func (l *Ledger) AboveFloor(ctx context.Context, write func(context.Context) error) error {
	if err := l.DiskRoom(0); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	var (
		watcher sync.WaitGroup
		full    error
	)
	watcher.Go(func() {
		full = l.awaitFloor(ctx)
		cancel()
	})
	err := write(ctx)
	cancel()
	watcher.Wait()
	if err != nil && full != nil {
		return full
	}
	return err
}

// awaitFloor returns nil if ctx ends before the disk is full.
func (l *Ledger) awaitFloor(ctx context.Context) error {
	for {
		_, free, _ := l.Disk()
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(NextLook(free - l.cfg.MinFreeDisk)):
		}
		if err := l.DiskRoom(0); errors.Is(err, warren.ErrNoCapacity) {
			return err
		}
	}
}

// Writer returns w, which writes to the data disk, made to refuse what would pass the floor.
func (l *Ledger) Writer(w io.Writer) io.Writer { return floorWriter{w: w, ledger: l} }

type floorWriter struct {
	w      io.Writer
	ledger *Ledger
}

func (w floorWriter) Write(p []byte) (int, error) {
	if err := w.ledger.DiskRoom(int64(len(p))); err != nil {
		return 0, err
	}
	return w.w.Write(p)
}
