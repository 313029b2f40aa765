package client

import (
	"context"
	"net/http"

	"github.com/warren-sandbox/warren"
)

// ShareSandbox lets another user run commands in a sandbox, and reach its files
// and ports. They give it by its ID.
func (c *Client) ShareSandbox(ctx context.Context, sandbox, user string) error {
	return c.onUser(ctx, http.MethodPut, sandbox, user)
}

// UnshareSandbox undoes [Client.ShareSandbox], and ends the user's connections and URLs.
func (c *Client) UnshareSandbox(ctx context.Context, sandbox, user string) error {
	return c.onUser(ctx, http.MethodDelete, sandbox, user)
}

func (c *Client) onUser(ctx context.Context, method, sandbox, user string) error {
	below, err := itemPath("/users", user)
	if err != nil {
		return err
	}
	_, err = callItem[none](ctx, c, method, boxes, sandbox, below, nil)
	return err
}

// SharedSandboxes lists the sandboxes that others have shared with the caller.
func (c *Client) SharedSandboxes(ctx context.Context, f Filter) ([]warren.Sandbox, error) {
	q := f.query()
	q.Set("shared", "true")
	return list[warren.Sandbox](ctx, c, boxes, q)
}
