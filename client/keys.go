package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/warren-sandbox/warren"
)

const keys = "/v1/keys"

// KeySpec describes an API key to create.
type KeySpec struct {
	User string `json:"user"`
	// Role is [warren.RoleMember] if empty.
	Role warren.Role `json:"role"`
	// NoApprove makes a key that can't decide approvals. See [warren.Key].
	NoApprove bool `json:"no_approve,omitempty"`
}

// CreateKey makes a key. Only this reply holds its secret. It needs an admin key.
func (c *Client) CreateKey(ctx context.Context, spec KeySpec) (warren.Key, error) {
	if spec.Role == "" {
		spec.Role = warren.RoleMember
	}
	return call[warren.Key](ctx, c, http.MethodPost, keys, spec)
}

// Keys lists keys, without their secrets. It needs an admin key.
func (c *Client) Keys(ctx context.Context) ([]warren.Key, error) {
	return list[warren.Key](ctx, c, keys, url.Values{})
}

// RevokeKey makes the key with that ID stop working. It needs an admin key.
func (c *Client) RevokeKey(ctx context.Context, id string) error {
	_, err := callItem[none](ctx, c, http.MethodDelete, keys, id, "", nil)
	return err
}
