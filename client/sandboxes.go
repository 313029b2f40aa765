package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
)

const boxes = prefix + "/boxes"

// SandboxSpec describes a sandbox to create. A zero field takes the server's default.
type SandboxSpec struct {
	Name string `json:"name,omitempty"`
	// Snapshot is the ID or name[:tag] of the snapshot to start from.
	Snapshot string `json:"-"`

	VCPUs           int   `json:"vcpus,omitempty"`
	CPUMillicores   int   `json:"cpu_millicores,omitempty"`
	MemBytes        int64 `json:"mem_bytes,omitempty"`
	FSCapacityBytes int64 `json:"fs_capacity_bytes,omitempty"`

	// IdleTTLSeconds and DeleteAfterStopSeconds are the node's defaults if they are nil. A pointer to zero means never.
	IdleTTLSeconds         *int `json:"idle_ttl_seconds,omitempty"`
	DeleteAfterStopSeconds *int `json:"delete_after_stop_seconds,omitempty"`
	// Persistent, if it points to false, drops the sandbox's writes at each stop.
	Persistent *bool `json:"persistent,omitempty"`
	// PreserveMemoryOnStop makes every stop a pause.
	PreserveMemoryOnStop bool `json:"preserve_memory_on_stop,omitempty"`

	Labels    map[string]string `json:"labels,omitempty"`
	RunConfig warren.RunConfig  `json:"run_config,omitzero"`
	// StartupCommand replaces any that the snapshot carries. RunEntrypoint makes it the image's ENTRYPOINT and CMD.
	StartupCommand *warren.StartupCommand `json:"startup_command,omitempty"`
	RunEntrypoint  bool                   `json:"run_entrypoint,omitempty"`
	// ProxyConfig replaces any that the snapshot carries.
	ProxyConfig *warren.ProxyConfig  `json:"proxy_config,omitempty"`
	Volumes     []warren.VolumeMount `json:"volumes,omitempty"`
	MountConfig *warren.MountConfig  `json:"mount_config,omitempty"`

	// Node is the one to start on. NodeLabels are those that any node must have to own it, for as long as it exists.
	Node       string            `json:"node,omitempty"`
	NodeLabels map[string]string `json:"node_labels,omitempty"`
	// Throwaway keeps no copy of it on other nodes.
	Throwaway bool `json:"throwaway,omitempty"`
	// FailoverCheckpointSeconds has it saved that often, and restarted from that if its node is lost.
	FailoverCheckpointSeconds int `json:"failover_checkpoint_seconds,omitempty"`

	// ColdBoot boots the kernel instead of restoring a template, or the snapshot's memory.
	ColdBoot bool `json:"-"`
	// NoWait returns the sandbox while it is provisioning. See [Client.WaitSandbox].
	NoWait bool `json:"-"`
	// Timeout is how long the server waits for the sandbox to be ready before
	// it removes it and answers with [warren.ErrTimeout].
	Timeout time.Duration `json:"-"`
	// IdempotencyKey makes the create safe to repeat: while the sandbox exists, one
	// with the same key and settings returns it, in whatever status it then has.
	// A timeout or a failed boot then leaves the sandbox, for the caller to delete.
	IdempotencyKey string `json:"-"`
}

// CreateSandbox makes a sandbox and returns it once it is ready.
func (c *Client) CreateSandbox(ctx context.Context, spec SandboxSpec) (warren.Sandbox, error) {
	body := struct {
		SandboxSpec
		SnapshotID    string `json:"snapshot_id,omitempty"`
		SnapshotName  string `json:"snapshot_name,omitempty"`
		RestoreMemory *bool  `json:"restore_memory,omitempty"`
		Wait          bool   `json:"wait_for_ready"`
		Seconds       int64  `json:"timeout,omitempty"`
	}{SandboxSpec: spec, Wait: !spec.NoWait, Seconds: seconds(spec.Timeout)}
	if isID(spec.Snapshot) {
		body.SnapshotID = spec.Snapshot
	} else {
		body.SnapshotName = spec.Snapshot
	}
	if spec.ColdBoot {
		body.RestoreMemory = new(false)
	}
	keyed := *c
	keyed.idempotencyKey = spec.IdempotencyKey
	return call[warren.Sandbox](ctx, &keyed, http.MethodPost, boxes, body)
}

// Sandbox returns one sandbox.
func (c *Client) Sandbox(ctx context.Context, sandbox string) (warren.Sandbox, error) {
	return callItem[warren.Sandbox](ctx, c, http.MethodGet, boxes, sandbox, "", nil)
}

// Sandboxes lists sandboxes.
func (c *Client) Sandboxes(ctx context.Context, f Filter) ([]warren.Sandbox, error) {
	return list[warren.Sandbox](ctx, c, boxes, f.query())
}

// SandboxUpdate changes a sandbox. A zero field changes nothing, and a new size applies from the next boot.
type SandboxUpdate struct {
	Name string `json:"name,omitempty"`

	VCPUs           int   `json:"vcpus,omitempty"`
	CPUMillicores   int   `json:"cpu_millicores,omitempty"`
	MemBytes        int64 `json:"mem_bytes,omitempty"`
	FSCapacityBytes int64 `json:"fs_capacity_bytes,omitempty"`

	IdleTTLSeconds         *int  `json:"idle_ttl_seconds,omitempty"`
	DeleteAfterStopSeconds *int  `json:"delete_after_stop_seconds,omitempty"`
	PreserveMemoryOnStop   *bool `json:"preserve_memory_on_stop,omitempty"`

	// RunConfig is laid over the sandbox's.
	RunConfig warren.RunConfig `json:"run_config,omitzero"`
	// StartupCommand replaces the sandbox's, from its next start.
	StartupCommand *warren.StartupCommand `json:"startup_command,omitempty"`
	// ProxyConfig replaces the sandbox's whole, at once.
	ProxyConfig *warren.ProxyConfig `json:"proxy_config,omitempty"`

	// NodeLabels, unless it is nil, replaces the sandbox's whole.
	NodeLabels                map[string]string `json:"node_labels,omitzero"`
	Throwaway                 *bool             `json:"throwaway,omitempty"`
	FailoverCheckpointSeconds *int              `json:"failover_checkpoint_seconds,omitempty"`
}

// UpdateSandbox changes a sandbox and returns it.
func (c *Client) UpdateSandbox(ctx context.Context, sandbox string, u SandboxUpdate) (warren.Sandbox, error) {
	return callItem[warren.Sandbox](ctx, c, http.MethodPatch, boxes, sandbox, "", u)
}

// WaitSandbox returns a sandbox once it is ready. One that fails to start is a
// [warren.ErrBootFailed], and one that is stopped or being deleted a [warren.ErrConflict].
func (c *Client) WaitSandbox(ctx context.Context, sandbox string) (sb warren.Sandbox, err error) {
	err = poll(ctx, func() (_ bool, err error) {
		if sb, err = c.Sandbox(ctx, sandbox); err != nil {
			return false, err
		}
		switch sb.Status {
		case warren.SandboxFailed:
			return false, warren.Errorf(warren.ErrBootFailed, "sandbox %q failed: %s", sb.Name, sb.StatusMessage)
		case warren.SandboxStopped, warren.SandboxDeleting:
			return false, warren.Errorf(warren.ErrConflict, "sandbox %q is %s", sb.Name, sb.Status)
		}
		return sb.Status == warren.SandboxReady, nil
	})
	return sb, err
}

// StartSandbox starts a paused, stopped or failed sandbox and returns it once it is ready.
func (c *Client) StartSandbox(ctx context.Context, sandbox string) (warren.Sandbox, error) {
	return c.start(ctx, sandbox, nil)
}

func (c *Client) start(ctx context.Context, sandbox string, body any) (warren.Sandbox, error) {
	sb, err := callItem[warren.Sandbox](ctx, c, http.MethodPost, boxes, sandbox, "/start", body)
	if err != nil {
		return sb, err
	}
	return c.WaitSandbox(ctx, sb.ID)
}

// StopSandbox ends a sandbox's processes and keeps its disk, or pauses it if it has
// PreserveMemoryOnStop. Any command or file request starts it again.
func (c *Client) StopSandbox(ctx context.Context, sandbox string) error {
	_, err := callItem[none](ctx, c, http.MethodPost, boxes, sandbox, "/stop", nil)
	return err
}

// DeleteSandbox removes a sandbox with its disk, and returns once it is gone. It is a
// [warren.ErrConflict] if that would lose what the sandbox has written to a volume or a bucket.
func (c *Client) DeleteSandbox(ctx context.Context, sandbox string) error {
	return c.deleteSandbox(ctx, sandbox, "")
}

// ForceDeleteSandbox is [Client.DeleteSandbox] even if such writes are lost.
func (c *Client) ForceDeleteSandbox(ctx context.Context, sandbox string) error {
	return c.deleteSandbox(ctx, sandbox, "?force=true")
}

func (c *Client) deleteSandbox(ctx context.Context, sandbox, query string) error {
	id, err := c.sandboxID(ctx, sandbox)
	if err != nil {
		return err
	}
	if _, err := callItem[none](ctx, c, http.MethodDelete, boxes, id, query, nil); err != nil {
		return err
	}
	return poll(ctx, func() (bool, error) {
		_, err := c.Sandbox(ctx, id)
		if errors.Is(err, warren.ErrNotFound) {
			return true, nil
		}
		return false, err
	})
}

// Console returns what the guest's console holds from offset on, and the offset
// to ask for next. The node keeps only the newest output.
func (c *Client) Console(ctx context.Context, sandbox string, offset int64) (data []byte, next int64, err error) {
	path, err := itemPath(boxes, sandbox)
	if err != nil {
		return nil, 0, err
	}
	resp, err := c.send(ctx, http.MethodGet, fmt.Sprintf("%s/console?offset=%d", path, offset), "", nil)
	if err != nil {
		return nil, 0, err
	}
	defer resp.Body.Close()
	if next, err = strconv.ParseInt(resp.Header.Get("X-Warren-Next-Offset"), 10, 64); err != nil {
		return nil, 0, fmt.Errorf("read the console's next offset: %w", err)
	}
	if data, err = io.ReadAll(io.LimitReader(resp.Body, maxReply)); err != nil {
		return nil, 0, c.transportError(ctx, err, true)
	}
	return data, next, nil
}

// sandboxID looks a name up. Command and file routes are reached by ID under
// the endpoint, not by the sandbox's DataplaneURL, so the key goes to one server only.
func (c *Client) sandboxID(ctx context.Context, sandbox string) (string, error) {
	if isID(sandbox) {
		return sandbox, nil
	}
	sb, err := c.Sandbox(ctx, sandbox)
	return sb.ID, err
}

// isID reports whether ref is a UUID in its usual form, which no name may be.
func isID(ref string) bool { return len(ref) == 36 && uuid.Validate(ref) == nil }
