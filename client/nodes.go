package client

import (
	"context"
	"net/http"
	"net/url"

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
