package client

import (
	"context"
	"net/url"

	"github.com/warren-sandbox/warren"
)

// Nodes lists the machines that run sandboxes.
func (c *Client) Nodes(ctx context.Context) ([]warren.Node, error) {
	return list[warren.Node](ctx, c, "/v1/nodes", url.Values{})
}
