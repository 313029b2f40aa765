package client

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/warren-sandbox/warren"
)

const snapshots = prefix + "/snapshots"

// SnapshotSpec describes a snapshot to build from an image in a registry.
type SnapshotSpec struct {
	Name string `json:"name"`
	// Tag is "latest" if empty.
	Tag string `json:"tag,omitempty"`
	// Image is a reference such as "python:3.13-slim".
	Image string `json:"docker_image"`
	// RegistryID is the ID of the [warren.Registry] whose login the pull uses.
	RegistryID string `json:"registry_id,omitempty"`
	// FSCapacityBytes is the default, and the least, writable disk of its sandboxes.
	FSCapacityBytes int64             `json:"fs_capacity_bytes,omitempty"`
	Shared          bool              `json:"shared,omitempty"`
	Description     string            `json:"description,omitempty"`
	Labels          map[string]string `json:"labels,omitempty"`
	RunConfig       warren.RunConfig  `json:"run_config,omitzero"`
	// StartupCommand is that of its sandboxes that give none.
	StartupCommand warren.StartupCommand `json:"startup_command,omitzero"`
	// Evictable, if it points to true, lets the node drop the image while nothing uses it, and pull it again.
	Evictable *bool `json:"evictable,omitempty"`
	// Throwaway has it copied only to the nodes that use it.
	Throwaway bool `json:"throwaway,omitempty"`
}

// CreateSnapshot begins a build and returns at once. See [Client.WaitSnapshot].
func (c *Client) CreateSnapshot(ctx context.Context, spec SnapshotSpec) (warren.Snapshot, error) {
	return call[warren.Snapshot](ctx, c, http.MethodPost, snapshots, spec)
}

// ImportSpec describes a snapshot to build from an archive. Its fields are those of [SnapshotSpec].
type ImportSpec struct {
	Name            string
	Tag             string
	FSCapacityBytes int64
	Shared          bool
	Throwaway       bool
}

// ImportSnapshot sends an OCI or "docker save" archive, and returns while the
// snapshot is still building. See [Client.WaitSnapshot].
func (c *Client) ImportSnapshot(ctx context.Context, spec ImportSpec, archive io.Reader) (warren.Snapshot, error) {
	q := url.Values{"name": {spec.Name}}
	setIf(q, "tag", spec.Tag)
	if spec.FSCapacityBytes != 0 {
		q.Set("fs_capacity_bytes", strconv.FormatInt(spec.FSCapacityBytes, 10))
	}
	if spec.Shared {
		q.Set("shared", "true")
	}
	if spec.Throwaway {
		q.Set("throwaway", "true")
	}
	// NopCloser keeps net/http from closing the caller's file.
	return exchange[warren.Snapshot](ctx, c, http.MethodPost, snapshots+"/import?"+q.Encode(), "application/x-tar", io.NopCloser(archive))
}

// WaitSnapshot returns a snapshot once it is ready. If the build fails, it
// returns the failed snapshot and an error that gives the cause. progress, which
// may be nil, is called with each new status message of the build.
func (c *Client) WaitSnapshot(ctx context.Context, snapshot string, progress func(message string)) (snap warren.Snapshot, err error) {
	var last string
	err = poll(ctx, func() (_ bool, err error) {
		if snap, err = c.Snapshot(ctx, snapshot); err != nil {
			return false, err
		}
		snapshot = snap.ID // A tag may move during the wait.
		switch snap.Status {
		case warren.SnapshotReady:
			return true, nil
		case warren.SnapshotFailed:
			return false, fmt.Errorf("snapshot %q failed: %s", snap.Name, snap.StatusMessage)
		}
		if progress != nil && snap.StatusMessage != "" && snap.StatusMessage != last {
			last = snap.StatusMessage
			progress(last)
		}
		return false, nil
	})
	return snap, err
}

// Snapshot returns one snapshot.
func (c *Client) Snapshot(ctx context.Context, snapshot string) (warren.Snapshot, error) {
	return callItem[warren.Snapshot](ctx, c, http.MethodGet, snapshots, snapshot, "", nil)
}

// Snapshots lists the caller's snapshots and the shared ones.
func (c *Client) Snapshots(ctx context.Context, f Filter) ([]warren.Snapshot, error) {
	q := f.query()
	q.Set("page_size", "100")
	return list[warren.Snapshot](ctx, c, snapshots, q)
}

// SnapshotUpdate changes a snapshot. A nil field changes nothing.
type SnapshotUpdate struct {
	// Shared lets every user start sandboxes from the snapshot.
	Shared *bool `json:"shared,omitempty"`
	// Evictable lets the node drop the image while nothing uses it, and pull it again.
	Evictable *bool `json:"evictable,omitempty"`
}

// UpdateSnapshot changes a snapshot and returns it.
func (c *Client) UpdateSnapshot(ctx context.Context, snapshot string, u SnapshotUpdate) (warren.Snapshot, error) {
	return callItem[warren.Snapshot](ctx, c, http.MethodPatch, snapshots, snapshot, "", u)
}

// Prefetch returns once the node has all that a sandbox of the snapshot starts from.
func (c *Client) Prefetch(ctx context.Context, snapshot string) error {
	_, err := call[none](ctx, c, http.MethodPost, "/v1/prefetch", map[string]string{"snapshot": snapshot})
	return err
}

// PrefetchOn is [Client.Prefetch] for a node by its name, in place of the one that answers.
func (c *Client) PrefetchOn(ctx context.Context, snapshot, node string) error {
	_, err := call[none](ctx, c, http.MethodPost, "/v1/prefetch", map[string]string{"snapshot": snapshot, "node": node})
	return err
}

// DeleteSnapshot removes a snapshot. It is a [warren.ErrConflict] while a sandbox uses it.
func (c *Client) DeleteSnapshot(ctx context.Context, snapshot string) error {
	_, err := callItem[none](ctx, c, http.MethodDelete, snapshots, snapshot, "", nil)
	return err
}
