package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/warren-sandbox/warren"
)

const quotas = "/v1/quotas"

// Quotas lists the caller's quota, or with an admin key that of every user who has limits or uses anything.
func (c *Client) Quotas(ctx context.Context) ([]warren.Quota, error) {
	return list[warren.Quota](ctx, c, quotas, url.Values{"sort_by": {"name"}, "sort_order": {"asc"}})
}

// Quota returns a user's quota, or that of [warren.EveryUser].
func (c *Client) Quota(ctx context.Context, user string) (warren.Quota, error) {
	return callItem[warren.Quota](ctx, c, http.MethodGet, quotas, user, "", nil)
}

// SetQuota replaces a user's limits. It needs an admin key.
func (c *Client) SetQuota(ctx context.Context, user string, limits warren.QuotaLimits) (warren.Quota, error) {
	return callItem[warren.Quota](ctx, c, http.MethodPut, quotas, user, "", limits)
}

// DeleteQuota removes a user's own limits. It needs an admin key.
func (c *Client) DeleteQuota(ctx context.Context, user string) error {
	_, err := callItem[none](ctx, c, http.MethodDelete, quotas, user, "", nil)
	return err
}
