package client

import (
	"context"
	"net/http"

	"github.com/warren-sandbox/warren"
)

const waitReplicated = "?wait_replicated=30"

// MoveSandbox hands a sandbox to a node, or with "" to the one with most room. One that
// runs keeps its processes and URLs, and loses its open connections.
func (c *Client) MoveSandbox(ctx context.Context, sandbox, node string) (warren.Sandbox, error) {
	return callItem[warren.Sandbox](ctx, c, http.MethodPost, boxes, sandbox, "/move", map[string]string{"node": node})
}

// WaitSandboxReplicated returns a stopped or paused sandbox once it has all its copies.
// One that runs is a [warren.ErrConflict].
func (c *Client) WaitSandboxReplicated(ctx context.Context, sandbox string) (sb warren.Sandbox, err error) {
	err = poll(ctx, func() (_ bool, err error) {
		if sb, err = callItem[warren.Sandbox](ctx, c, http.MethodGet, boxes, sandbox, waitReplicated, nil); err != nil {
			return false, err
		}
		if sb.Status == warren.SandboxReady || sb.Status == warren.SandboxDeleting {
			return false, warren.Errorf(warren.ErrConflict,
				"sandbox %q is %s, and only one that is stopped or paused is replicated",
				sb.Name, sb.Status)
		}
		return sb.Replicated, nil
	})
	return sb, err
}

// WaitSnapshotReplicated is [Client.WaitSnapshot] that also waits for all its copies.
func (c *Client) WaitSnapshotReplicated(ctx context.Context, snapshot string) (warren.Snapshot, error) {
	s, err := c.WaitSnapshot(ctx, snapshot, nil)
	if err != nil {
		return s, err
	}
	id := s.ID
	err = poll(ctx, func() (_ bool, err error) {
		s, err = callItem[warren.Snapshot](ctx, c, http.MethodGet, snapshots, id, waitReplicated, nil)
		return s.Replicated, err
	})
	return s, err
}
