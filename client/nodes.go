package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/warren-sandbox/warren"
)

// Nodes lists the machines that run sandboxes.
func (c *Client) Nodes(ctx context.Context) ([]warren.Node, error) {
	return list[warren.Node](ctx, c, "/v1/nodes", url.Values{})
}

// Storage says what the node's disk holds. It needs an admin key.
func (c *Client) Storage(ctx context.Context) (warren.Storage, error) {
	return call[warren.Storage](ctx, c, http.MethodGet, "/v1/storage", nil)
}

// NodeStorage is [Client.Storage] for a node by its name. Empty means the one that answers.
func (c *Client) NodeStorage(ctx context.Context, name string) (warren.Storage, error) {
	if name == "" {
		return c.Storage(ctx)
	}
	return call[warren.Storage](ctx, c, http.MethodGet, "/v1/storage?node="+url.QueryEscape(name), nil)
}

const nodes = "/v1/nodes"

// Node returns one node.
func (c *Client) Node(ctx context.Context, name string) (warren.Node, error) {
	return callItem[warren.Node](ctx, c, http.MethodGet, nodes, name, "", nil)
}

// CordonNode has a node take no new sandboxes. Like the calls below, it needs an admin key.
func (c *Client) CordonNode(ctx context.Context, name string) error {
	_, err := callItem[none](ctx, c, http.MethodPost, nodes, name, "/cordon", nil)
	return err
}

// UncordonNode ends a cordon or a drain.
func (c *Client) UncordonNode(ctx context.Context, name string) error {
	_, err := callItem[none](ctx, c, http.MethodPost, nodes, name, "/uncordon", nil)
	return err
}

// DrainNode cordons a node, and has it begin to hand on all that it has. See [Client.WaitDrained].
func (c *Client) DrainNode(ctx context.Context, name string) error {
	_, err := callItem[none](ctx, c, http.MethodPost, nodes, name, "/drain", nil)
	return err
}

// WaitDrained returns once nothing depends on a node. progress, which may be nil, hears each new status message.
func (c *Client) WaitDrained(ctx context.Context, name string, progress func(message string)) error {
	var last string
	return poll(ctx, func() (bool, error) {
		n, err := c.Node(ctx, name)
		switch {
		case err != nil:
			return false, err
		case n.Status != warren.NodeDraining && n.Status != warren.NodeDrained && n.Status != warren.NodeUnreachable:
			return false, warren.Errorf(warren.ErrConflict, "node %s is %s, and not draining", name, n.Status)
		case progress != nil && n.StatusMessage != "" && n.StatusMessage != last:
			last = n.StatusMessage
			progress(last)
		}
		return n.Status == warren.NodeDrained, nil
	})
}

// RemoveNode locks a node out for good. Without force, it is refused while the node has anything that is needed.
func (c *Client) RemoveNode(ctx context.Context, name string, force bool) error {
	_, err := callItem[none](ctx, c, http.MethodDelete, nodes, name, "?force="+strconv.FormatBool(force), nil)
	return err
}

// CreateJoinToken makes a token that lets nodes join for that long, or with zero for an hour.
func (c *Client) CreateJoinToken(ctx context.Context, life time.Duration) (warren.JoinToken, error) {
	return call[warren.JoinToken](ctx, c, http.MethodPost, "/v1/cluster/tokens", map[string]int64{"expires_in_seconds": seconds(life)})
}

// BackUp writes the catalog to w, sealed under the cluster's seal.key.
func (c *Client) BackUp(ctx context.Context, w io.Writer) error {
	resp, err := c.send(ctx, http.MethodPost, "/v1/cluster/backup", "", nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(w, resp.Body)
	return err
}
