package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/node/reconcile"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	// movesAtOnce is how many sandboxes a drain moves at a time.
	movesAtOnce = 4
	// afterStuck is how long one that was paused, and then couldn't be moved, is left to run.
	afterStuck = time.Minute
	// maxStuckBytes bounds the reason that the node's record holds.
	maxStuckBytes = 1000
)

// drain moves all of a node's sandboxes away, in rounds.
type drain struct {
	migrator *Migrator
	// reported is when the node's record was last given what is in the way.
	reported time.Time

	mu sync.Mutex
	// backoffs has the sandboxes that are being left alone, by their ids.
	backoffs map[string]backoff
}

// backoff is why a sandbox is left alone, and until when.
type backoff struct {
	why   error
	until time.Time
}

func newDrain(m *Migrator) *drain { return &drain{migrator: m, backoffs: map[string]backoff{}} }

// round tries once to move each sandbox, and records what is in the way.
func (d *drain) round(ctx context.Context) {
	cat := d.migrator.catalog
	all := cat.SandboxesOn(cat.Self())
	errs := make([]error, len(all))
	var moves errgroup.Group
	moves.SetLimit(movesAtOnce)
	for i, sb := range all {
		moves.Go(func() error {
			errs[i] = d.evacuate(ctx, sb)
			return nil
		})
	}
	_ = moves.Wait()
	d.report(ctx, cmp.Or(errs...))
}

func (d *drain) report(ctx context.Context, obstacle error) {
	stuck := ""
	if obstacle != nil {
		stuck = obstacle.Error()
	}
	cat := d.migrator.catalog
	// The next round tries again.
	_, _ = cat.UpdateNode(ctx, cat.Self(), func(self *catalog.Node) error {
		// Each commit wakes every node, so one reason gives way to another only now and then.
		due := self.Stuck == "" || stuck == "" || time.Since(d.reported) > 5*retryEvery
		if self.Draining && ctx.Err() == nil && due {
			d.reported = time.Now()
			self.Stuck = stuck[:min(len(stuck), maxStuckBytes)]
		}
		return nil
	})
}

func (d *drain) evacuate(ctx context.Context, sb sandbox.Record) error {
	d.mu.Lock()
	last := d.backoffs[sb.ID]
	d.mu.Unlock()
	if time.Now().Before(last.until) {
		return last.why
	}
	if sb.Deleting() || !d.migrator.catalog.Member(sb.Node).Draining {
		return nil
	}
	disturbed, err := d.migrator.move(ctx, sb.ID, "")
	if err == nil || errors.Is(err, warren.ErrNotFound) || errors.Is(err, reconcile.ErrMoved) {
		return nil
	}
	err = fmt.Errorf("sandbox %s can't be moved: %w", sb.ID, err)
	if disturbed {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.backoffs[sb.ID] = backoff{why: err, until: time.Now().Add(afterStuck)}
	}
	return err
}
