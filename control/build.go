package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/node"
)

const maxDescriptionBytes = 4096

// NewSnapshot is what a snapshot is made from an image with.
type NewSnapshot struct {
	Name            string            `json:"name"`
	Tag             string            `json:"tag"`
	DockerImage     string            `json:"docker_image"`
	RegistryID      string            `json:"registry_id"`
	FSCapacityBytes *int64            `json:"fs_capacity_bytes"`
	Architecture    string            `json:"architecture"`
	Description     string            `json:"description"`
	Shared          bool              `json:"shared"`
	Labels          map[string]string `json:"labels"`
	RunConfig       warren.RunConfig  `json:"run_config"`
	Evictable       *bool             `json:"evictable"`
	Throwaway       bool              `json:"throwaway"`
}

// build is a snapshot that is being made ready. The control's lock guards progress.
type build struct {
	progress string
	cancel   context.CancelFunc
	done     chan struct{}
}

// CreateSnapshot returns a snapshot whose image is being pulled.
func (c *Control) CreateSnapshot(ctx context.Context, caller Caller, n NewSnapshot) (warren.Snapshot, error) {
	snapshot, err := c.describeSnapshot(caller, n)
	if err != nil {
		return warren.Snapshot{}, err
	}
	if n.DockerImage == "" {
		return warren.Snapshot{}, warren.Invalidf("docker_image", "docker_image is missing; name an image, like python:3.13")
	}
	if _, err := images.CheckRef(n.DockerImage); err != nil {
		return warren.Snapshot{}, warren.Invalidf("docker_image", "%w", err)
	}
	if _, err := c.loginFor(snapshot); err != nil {
		return warren.Snapshot{}, err
	}
	snapshot.Evictable = n.Evictable != nil && *n.Evictable
	return c.begin(ctx, caller, snapshot)
}

// ImportSnapshot reads an image's archive, and returns a snapshot whose template is being built.
func (c *Control) ImportSnapshot(ctx context.Context, caller Caller, n NewSnapshot, archive io.Reader) (_ warren.Snapshot, err error) {
	snapshot, err := c.describeSnapshot(caller, n)
	if err != nil {
		return warren.Snapshot{}, err
	}
	hold := c.holdFor(snapshot)
	defer hold.Release(ctx)
	image, release, err := c.loadImage(ctx, node.ImageSource{Archive: archive}, hold.Meter(), nil)
	if err != nil {
		return warren.Snapshot{}, err
	}
	defer func() {
		if release(); err != nil {
			c.node.Collect()
		}
	}()
	takeImage(&snapshot, image)
	return c.begin(ctx, caller, snapshot)
}

func (c *Control) begin(ctx context.Context, caller Caller, snapshot catalog.Snapshot) (warren.Snapshot, error) {
	if err := c.catalog.CreateSnapshot(catalog.WaitForOutcome(ctx), snapshot); err != nil {
		return warren.Snapshot{}, err
	}
	c.startBuild(snapshot.ID)
	return c.show(caller, snapshot), nil
}

// describeSnapshot is [Control.describeVersion] for one that may not take a blueprint's tag.
func (c *Control) describeSnapshot(caller Caller, n NewSnapshot) (catalog.Snapshot, error) {
	s, err := c.describeVersion(caller, n)
	if _, missing := c.findBlueprint(caller, s.Name); err == nil && missing == nil && s.BuildTag == defaultTag {
		err = warren.Errorf(warren.ErrConflict, "%s:%s is a blueprint's; use another name or tag, or first remove it with `warren blueprint rm`", s.Name, defaultTag)
	}
	if err != nil {
		return s, err
	}
	return s, c.catalog.AllowsStorage(caller.User, leastSnapshotBytes)
}

// describeVersion checks a request, and returns the record of a snapshot that is building.
func (c *Control) describeVersion(caller Caller, n NewSnapshot) (s catalog.Snapshot, err error) {
	name, tag, tagged := strings.Cut(n.Name, ":")
	if !tagged {
		tag = cmp.Or(n.Tag, defaultTag)
	}
	switch {
	case !snapshotName.MatchString(name) || len(name) > 255 || IsID(name):
		return s, warren.Invalidf("name", "%.300q can't be a snapshot's name: use up to 255 lowercase letters, digits and . _ - /, and no UUID", name)
	case strings.HasPrefix(name, systemPrefix) && caller.User != systemUser:
		return s, warren.Invalidf("name", "names under %s are Warren's own; choose another", systemPrefix)
	case tagged && n.Tag != "" && n.Tag != tag:
		return s, warren.Invalidf("tag", "the name has the tag %.140q and tag is %.140q; give one", tag, n.Tag)
	case !snapshotTag.MatchString(tag):
		return s, warren.Invalidf("tag", "%.140q can't be a tag: use up to 128 letters, digits and . _ -", tag)
	case len(n.Description) > maxDescriptionBytes:
		return s, warren.Invalidf("description", "description may have up to %d bytes", maxDescriptionBytes)
	}
	shape := c.cfg.Default
	set(&shape.FSCapacityBytes, n.FSCapacityBytes)
	shape, shapeErr := c.checkShape(shape)
	labels, labelsErr := layLabels(nil, n.Labels)
	now := time.Now().UTC()
	s.BuildTag, s.Builder, s.Snapshot = tag, c.catalog.Self(), warren.Snapshot{
		ID: uuid.NewString(), Name: name, Status: warren.SnapshotBuilding, Description: n.Description, Shared: n.Shared, Throwaway: n.Throwaway,
		Architecture: runtime.GOARCH, DockerImage: n.DockerImage, RegistryID: n.RegistryID, FSCapacityBytes: shape.FSCapacityBytes,
		Labels: labels, RunConfig: n.RunConfig, CreatedAt: now, UpdatedAt: now, CreatedBy: caller.User,
	}
	return s, cmp.Or(shapeErr, labelsErr, checkArchitecture(n.Architecture), checkRunConfig(n.RunConfig), c.roomForSnapshot(caller.User))
}

func takeImage(s *catalog.Snapshot, image images.Image) {
	s.Image, s.ImageDigest, s.FSUsedBytes, s.ImageConfig = image.ID, image.Digest, image.Bytes, &image.Config
	s.RunConfig = image.Run.With(s.RunConfig)
}

func markReady(s *catalog.Snapshot) {
	s.Status, s.Tags, s.BuildTag, s.Replicas = warren.SnapshotReady, []string{s.BuildTag}, "", 1
	if s.StatusMessage = ""; s.Builder != "" {
		s.Holders = []string{s.Builder}
	}
}

func (c *Control) startBuild(id string) {
	c.startWork(id, "looking for the image", func(ctx context.Context, progress func(string)) {
		c.finishBuild(ctx, id, c.runBuild(ctx, id, progress))
	})
}

// startWork does a snapshot's work in the background, unless the node is closing.
func (c *Control) startWork(id, first string, work func(ctx context.Context, progress func(string))) (started bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	ctx, cancel := context.WithCancel(c.ctx)
	b := &build{progress: first, cancel: cancel, done: make(chan struct{})}
	c.builds[id] = b
	c.workers.Go(func() {
		defer close(b.done)
		defer cancel()
		work(ctx, func(progress string) {
			c.mu.Lock()
			defer c.mu.Unlock()
			b.progress = progress
		})
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.builds, id)
	})
	return true
}

func (c *Control) cancelBuild(id string) {
	c.mu.Lock()
	b := c.builds[id]
	c.mu.Unlock()
	if b != nil {
		b.cancel()
		<-b.done
	}
}

func (c *Control) runBuild(ctx context.Context, id string, progress func(string)) error {
	snapshot, err := c.catalog.Snapshot(id)
	if snapshot.SourceSandboxID != "" {
		return errors.New("the node ended before the capture was stored; capture the sandbox again")
	}
	if err == nil && snapshot.Image == "" {
		snapshot, err = c.pull(ctx, snapshot, progress)
	}
	if err != nil {
		return err
	}
	progress("booting the image to make its template")
	if err := c.node.Prepare(ctx, snapshot, c.defaultShape(snapshot)); err != nil {
		return fmt.Errorf("boot the image: %w", err)
	}
	return nil
}

func (c *Control) pull(ctx context.Context, snapshot catalog.Snapshot, progress func(string)) (catalog.Snapshot, error) {
	login, err := c.loginFor(snapshot)
	if err != nil {
		return snapshot, err
	}
	hold := c.holdFor(snapshot)
	defer hold.Release(ctx)
	image, release, err := c.loadImage(ctx, node.ImageSource{Ref: snapshot.DockerImage, Login: login}, hold.Meter(), progress)
	if err != nil {
		return snapshot, err
	}
	defer release()
	return c.catalog.UpdateSnapshot(ctx, snapshot.ID, func(s *catalog.Snapshot) error {
		takeImage(s, image)
		s.Evictable = s.Evictable && image.Pulled
		return checkRunConfig(s.RunConfig)
	})
}

// finishBuild commits the outcome, unless the snapshot was deleted or the node is closing.
func (c *Control) finishBuild(ctx context.Context, id string, outcome error) {
	for ctx.Err() == nil {
		if outcome != nil {
			// What a failed pull left may be what has filled the disk.
			c.node.Collect()
		}
		_, err := c.catalog.UpdateSnapshot(ctx, id, func(s *catalog.Snapshot) error {
			if outcome == nil {
				markReady(s)
				return nil
			}
			message := outcome.Error()
			s.Status, s.StatusMessage, s.Image = warren.SnapshotFailed, strings.ToValidUTF8(message[:min(len(message), 2000)], "?"), ""
			return nil
		})
		if err == nil || errors.Is(err, warren.ErrNotFound) {
			if outcome != nil {
				c.cfg.Log.Warn("a snapshot failed to build", "snapshot", id, "error", outcome)
				c.node.Collect()
			}
			return
		}
		c.cfg.Log.Error("record the end of a build", "snapshot", id, "error", err)
		pause(ctx, 5*time.Second)
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
