package client

import (
	"context"
	"net/http"

	"github.com/warren-sandbox/warren"
)

// ForkSandbox returns count ready clones of a running or paused sandbox, each with
// its processes, memory and disk. If any can't start, none is left.
func (c *Client) ForkSandbox(ctx context.Context, sandbox string, count int) ([]warren.Sandbox, error) {
	reply, err := callItem[struct {
		Items []warren.Sandbox `json:"items"`
	}](ctx, c, http.MethodPost, boxes, sandbox, "/fork", map[string]int{"count": count})
	return reply.Items, err
}

// PauseSandbox returns once a sandbox's memory and disk are safe on the node's disk.
// [Client.StartSandbox], or any command or file request, resumes it. If the pause
// fails, the sandbox keeps running.
func (c *Client) PauseSandbox(ctx context.Context, sandbox string) error {
	_, err := callItem[none](ctx, c, http.MethodPost, boxes, sandbox, "/pause", nil)
	return err
}

// ShutDownSandbox is [Client.StopSandbox], except that it never pauses.
func (c *Client) ShutDownSandbox(ctx context.Context, sandbox string) error {
	_, err := callItem[none](ctx, c, http.MethodPost, boxes, sandbox, "/stop", map[string]bool{"preserve_memory": false})
	return err
}

// BootSandbox is [Client.StartSandbox], except that a paused sandbox loses its memory and boots from its disk.
func (c *Client) BootSandbox(ctx context.Context, sandbox string) (warren.Sandbox, error) {
	return c.start(ctx, sandbox, map[string]bool{"restore_memory": false})
}

// RestoreSpec says what to roll a sandbox back to.
type RestoreSpec struct {
	Snapshot string
	// ColdBoot boots from the snapshot's disk, even if it holds memory.
	ColdBoot bool
}

// RestoreSandbox replaces all that a sandbox holds with a snapshot, and returns it
// once it is ready. It keeps its ID, name and URLs.
func (c *Client) RestoreSandbox(ctx context.Context, sandbox string, spec RestoreSpec) (warren.Sandbox, error) {
	body := map[string]any{"snapshot": spec.Snapshot}
	if spec.ColdBoot {
		body["restore_memory"] = false
	}
	return callItem[warren.Sandbox](ctx, c, http.MethodPost, boxes, sandbox, "/restore", body)
}

// CaptureSpec describes a snapshot to make from a sandbox.
type CaptureSpec struct {
	Name string `json:"name"`
	// Tag is "latest" if empty.
	Tag string `json:"tag,omitempty"`
	// Memory takes the running processes too, and not only the disk.
	Memory      bool              `json:"include_memory,omitempty"`
	Shared      bool              `json:"shared,omitempty"`
	Description string            `json:"description,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	// RunConfig is laid over the sandbox's user and directory, and its snapshot's variables.
	RunConfig warren.RunConfig `json:"run_config,omitzero"`
	// DockerImage names an image that Docker has in the sandbox, to take in place of the sandbox's disk.
	DockerImage string `json:"docker_image,omitempty"`
	// StartupCommand, if it is nil, is the sandbox's, or with DockerImage none.
	StartupCommand *warren.StartupCommand `json:"startup_command,omitempty"`
	// Throwaway has it copied only to the nodes that use it.
	Throwaway bool `json:"throwaway,omitempty"`
}

// CaptureSnapshot makes a snapshot of a sandbox, which carries on. A large one is
// returned while it is still building. See [Client.WaitSnapshot].
func (c *Client) CaptureSnapshot(ctx context.Context, sandbox string, spec CaptureSpec) (warren.Snapshot, error) {
	return callItem[warren.Snapshot](ctx, c, http.MethodPost, boxes, sandbox, "/snapshot", spec)
}
