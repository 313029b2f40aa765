package control

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/internal/turn"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/sandbox"
)

// Captures makes snapshots of sandboxes that this node owns.
type Captures struct {
	catalog *catalog.Catalog
	node    captureNode
	egress  egressRules

	shapes        *shapes
	drafts        *snapshotDrafts
	metering      *metering
	builder       *snapshotBuilder
	snapshots     *Snapshots
	sandboxFinder *sandboxFinder
}

// captureNode is what [Captures] needs of this node.
type captureNode interface {
	HoldImage(id string) (release func(), err error)
	Capture(ctx context.Context, id string, memory bool) (*capture.Capture, sandbox.Record, error)
	Use(ctx context.Context, id string) (agent *client.Client, release func(), err error)
}

// NewCapture is what a snapshot is made from a sandbox with.
type NewCapture struct {
	Name            string            `json:"name"`
	Tag             string            `json:"tag"`
	Description     string            `json:"description"`
	Shared          bool              `json:"shared"`
	Labels          map[string]string `json:"labels"`
	RunConfig       warren.RunConfig  `json:"run_config"`
	FSCapacityBytes *int64            `json:"fs_capacity_bytes"`
	IncludeMemory   bool              `json:"include_memory"`
	Throwaway       bool              `json:"throwaway"`
	// DockerImage names an image that Docker has in the sandbox, to take in place of the sandbox's disk.
	DockerImage string            `json:"docker_image"`
	ImageConfig ImageConfigChange `json:"image_config"`
	// StartupCommand, if it is nil, is the sandbox's, or with DockerImage none.
	StartupCommand *warren.StartupCommand `json:"startup_command"`
	// Include names the sandbox's settings that become the snapshot's defaults.
	Include        []string `json:"include"`
	ConfirmSecrets bool     `json:"confirm_allow_snapshot_secret_values"`
}

// includable has the settings that a snapshot can take from its sandbox.
// It also has mounts, which LangSmith's snapshots can carry, and Warren's never do.
var includable = []string{"all", "env_vars", "resources", "lifecycle", "labels", "mounts", "proxy_config"}

func (n NewCapture) includes(setting string) bool {
	return slices.Contains(n.Include, setting) || slices.Contains(n.Include, "all")
}

// Create makes a snapshot of a sandbox. One that is done within
// settleWait is returned ready, or leaves nothing. A slower one is returned building.
func (c *Captures) Create(ctx context.Context, caller Caller, ref string, n NewCapture) (warren.Snapshot, error) {
	sb, err := c.sandboxFinder.findOwn(caller, ref)
	if err != nil {
		return warren.Snapshot{}, err
	}
	draft, err := c.drafts.describe(caller, NewSnapshot{
		Name:            n.Name,
		Tag:             n.Tag,
		Description:     n.Description,
		Shared:          n.Shared,
		Throwaway:       n.Throwaway,
		Labels:          n.Labels,
		RunConfig:       n.RunConfig,
		FSCapacityBytes: n.FSCapacityBytes,
		StartupCommand:  *cmp.Or(n.StartupCommand, &warren.StartupCommand{}),
	})
	if err != nil {
		return warren.Snapshot{}, err
	}
	record, err := c.catalog.Sandbox(sb.ID)
	if err != nil {
		return warren.Snapshot{}, err
	}
	if n.Shared && c.hasMountedFiles(record) {
		return warren.Snapshot{}, errMountedFiles
	}
	if n.DockerImage != "" {
		return c.export(ctx, caller, draft, record, n)
	}
	early, err := c.describe(draft, record, n)
	if err != nil {
		return warren.Snapshot{}, err
	}
	if err := c.catalog.Room(); err != nil {
		return warren.Snapshot{}, err
	}

	var (
		// mu orders the end of the work and the making of a record that says "building".
		mu              turn.Lock
		recorded, ended bool
	)
	outcome := make(chan error, 1)
	started := c.builder.startWork(draft.ID, "capturing the sandbox", func(ctx context.Context, _ func(string)) {
		err := c.capture(ctx, draft, sb.ID, n, func(s catalog.Snapshot) (err error) {
			mu.Lock()
			defer mu.Unlock()
			if recorded {
				_, err = c.catalog.UpdateSnapshot(catalog.WaitForOutcome(ctx), s.ID, func(old *catalog.Snapshot) error {
					s.Shared, s.Revision = old.Shared, old.Revision
					*old = s
					return nil
				})
			} else {
				err = c.catalog.CreateSnapshot(catalog.WaitForOutcome(ctx), s)
			}
			ended = err == nil
			return err
		})
		mu.Lock()
		defer mu.Unlock()
		ended = true
		if recorded && err != nil {
			c.builder.finish(ctx, draft.ID, err)
		}
		outcome <- err
	})
	if !started {
		return warren.Snapshot{}, errClosing
	}
	select {
	case err = <-outcome:
	case <-ctx.Done():
		c.builder.cancel(draft.ID)
		err = <-outcome
	case <-time.After(settleWait):
		mu.Lock()
		if !ended {
			recorded = c.catalog.CreateSnapshot(catalog.WaitForOutcome(ctx), early) == nil
		}
		building := recorded
		mu.Unlock()
		if !building {
			err = <-outcome
		}
	}
	if err != nil {
		return warren.Snapshot{}, err
	}
	return c.snapshots.Get(caller, draft.ID)
}

func (c *Captures) capture(
	ctx context.Context, draft catalog.Snapshot, sandboxID string, n NewCapture, commit func(catalog.Snapshot) error,
) error {
	staged, sb, err := c.node.Capture(ctx, sandboxID, n.IncludeMemory)
	if err != nil {
		return err
	}
	hold := c.metering.holdFor(draft)
	defer hold.Release(ctx)
	// The sandbox may have been restored since it was first looked at.
	s, err := c.describe(draft, sb, n)
	if err == nil {
		err = hold.Add(ctx, warren.Usage{FSCapacityBytes: stagedBytes(staged)})
	}
	if err == nil {
		// It may also be deleted now, and its own snapshot with it.
		var release func()
		release, err = c.node.HoldImage(s.Image)
		if err == nil {
			defer release()
		}
	}
	if err != nil {
		staged.Remove()
		return err
	}
	return c.metering.keep(ctx, &s, staged, func() error {
		markReady(&s)
		return commit(s)
	})
}
