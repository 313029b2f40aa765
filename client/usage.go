package client

import (
	"context"
	"net/http"
	"strconv"

	"github.com/warren-sandbox/warren"
)

// UsageQuery says whose sandboxes to measure.
type UsageQuery struct {
	// AllUsers needs an admin key. Without it they are the caller's, and those shared with the caller.
	AllUsers bool
}

// Usage measures running sandboxes, on every node. For their load, see [warren.SandboxUsage.CPUsSince].
func (c *Client) Usage(ctx context.Context, q UsageQuery) (warren.UsageReport, error) {
	return call[warren.UsageReport](ctx, c, http.MethodGet, "/v1/usage?all="+strconv.FormatBool(q.AllUsers), nil)
}
