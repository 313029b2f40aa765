package client

import (
	"context"
	"errors"
	"time"

	"github.com/warren-sandbox/warren"
)

// outageLimit is how long a wait or a command holds on for a node that is
// restarting. It is below the five minutes after which a guest kills a command
// that has no client.
const outageLimit = 2 * time.Minute

// poll calls check, at growing intervals, until it is done or fails. It rides
// out an ErrUnavailable for up to outageLimit.
func poll(ctx context.Context, check func() (done bool, err error)) error {
	var down time.Time
	for pause := 10 * time.Millisecond; ; pause = min(pause*5/4, 250*time.Millisecond) {
		done, err := check()
		switch {
		case !errors.Is(err, warren.ErrUnavailable):
			if done || err != nil {
				return err
			}
			down = time.Time{}
		case down.IsZero():
			down = time.Now()
		case time.Since(down) > outageLimit:
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// seconds rounds d up, so that a short limit never becomes zero, which means none.
func seconds(d time.Duration) int64 {
	if d <= 0 {
		return int64(d / time.Second)
	}
	return int64((d-1)/time.Second) + 1
}
