package control

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/node"
)

// snapshotBuilder runs the work that makes a snapshot ready, in the background.
type snapshotBuilder struct {
	catalog *catalog.Catalog
	node    buildNode
	tasks   *tasks
	log     *slog.Logger

	shapes     *shapes
	registries *Registries
	metering   *metering

	mu sync.Mutex
	// builds has the work in progress, by snapshot.
	builds map[string]*build
}

// buildNode is what [snapshotBuilder] needs of this node.
type buildNode interface {
	Prepare(context.Context, catalog.Snapshot, warren.Shape) error
	Collect()
}

// build is a snapshot that is being made ready. Its builder's lock guards progress.
type build struct {
	progress string
	cancel   context.CancelFunc
	done     chan struct{}
}

func (b *snapshotBuilder) start(id string) {
	b.startWork(id, "looking for the image", func(ctx context.Context, progress func(string)) {
		b.finish(ctx, id, b.run(ctx, id, progress))
	})
}

// startWork does a snapshot's work in the background, unless the node is closing.
func (b *snapshotBuilder) startWork(id, first string, work func(ctx context.Context, progress func(string))) (started bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	ctx, cancel := context.WithCancel(b.tasks.ctx)
	job := &build{progress: first, cancel: cancel, done: make(chan struct{})}
	started = b.tasks.start(func() {
		defer close(job.done)
		defer cancel()
		work(ctx, func(progress string) {
			b.mu.Lock()
			defer b.mu.Unlock()
			job.progress = progress
		})
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.builds, id)
	})
	if !started {
		cancel()
		return false
	}
	b.builds[id] = job
	return true
}

func (b *snapshotBuilder) cancel(id string) {
	b.mu.Lock()
	job := b.builds[id]
	b.mu.Unlock()
	if job != nil {
		job.cancel()
		<-job.done
	}
}

func (b *snapshotBuilder) run(ctx context.Context, id string, progress func(string)) error {
	snapshot, err := b.catalog.Snapshot(id)
	if snapshot.SourceSandboxID != "" && (snapshot.Image == "" || snapshot.FSUsedBytes == 0) {
		// Only an image that was exported has been recorded, with its size, before it is ready.
		return errors.New("the node ended before the capture was stored; capture the sandbox again")
	}
	if err == nil && snapshot.Image+snapshot.DockerImage == "" {
		// Only a recipe's snapshot is recorded before it has either.
		return errors.New("the node ended before the build did; build it again")
	}
	if err == nil && snapshot.Image == "" {
		snapshot, err = b.pull(ctx, snapshot, progress)
	}
	if err != nil {
		return err
	}
	progress("preparing a template")
	if err := b.node.Prepare(ctx, snapshot, b.shapes.defaultFor(snapshot)); err != nil {
		return fmt.Errorf("prepare a template: %w", err)
	}
	return nil
}

func (b *snapshotBuilder) pull(ctx context.Context, snapshot catalog.Snapshot, progress func(string)) (catalog.Snapshot, error) {
	login, err := b.registries.loginFor(snapshot)
	if err != nil {
		return snapshot, err
	}
	hold := b.metering.holdFor(snapshot)
	defer hold.Release(ctx)
	image, release, err := b.metering.loadImage(ctx, node.ImageSource{Ref: snapshot.DockerImage, Login: login}, hold.Meter(), progress)
	if err != nil {
		return snapshot, err
	}
	defer release()
	return b.catalog.UpdateSnapshot(ctx, snapshot.ID, func(s *catalog.Snapshot) error {
		takeImage(s, image)
		s.Evictable = s.Evictable && image.Pulled
		return checkRunConfig(s.RunConfig)
	})
}

// finish commits the outcome, unless the snapshot was deleted or the node is closing.
func (b *snapshotBuilder) finish(ctx context.Context, id string, outcome error) {
	for ctx.Err() == nil {
		if outcome != nil {
			// What a failed pull left may be what has filled the disk.
			b.node.Collect()
		}
		_, err := b.catalog.UpdateSnapshot(ctx, id, func(s *catalog.Snapshot) error {
			if outcome == nil {
				markReady(s)
				return nil
			}
			message := outcome.Error()
			s.Status = warren.SnapshotFailed
			s.StatusMessage = strings.ToValidUTF8(message[:min(len(message), 2000)], "?")
			s.Image = ""
			return nil
		})
		if err == nil || errors.Is(err, warren.ErrNotFound) {
			if outcome != nil {
				b.log.Warn("a snapshot failed to build", "snapshot", id, "error", outcome)
				b.node.Collect()
			}
			return
		}
		b.log.Error("record the end of a build", "snapshot", id, "error", err)
		sleep(ctx, 5*time.Second)
	}
}

// resume takes up the builds that a restart cut short.
func (b *snapshotBuilder) resume() {
	for _, snapshot := range append(b.catalog.SnapshotsBuilding(""), b.catalog.SnapshotsBuilding(b.catalog.Self())...) {
		b.start(snapshot.ID)
	}
}

// progress says what a build on this node is doing, if there is one.
func (b *snapshotBuilder) progress(id string) (progress string, building bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	job := b.builds[id]
	if job == nil {
		return "", false
	}
	return job.progress, true
}

// cancelDeleted ends the build of a snapshot that is deleted through any node.
func (b *snapshotBuilder) cancelDeleted(change catalog.Change) {
	before, after, ok := catalog.Sides[catalog.Snapshot](change)
	if ok && after.ID == "" && before.Builder == b.catalog.Self() {
		b.tasks.start(func() { b.cancel(before.ID) })
	}
}
