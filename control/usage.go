package control

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	callUsage = "usage/1"
	// usageWait is how long a node has to answer.
	usageWait = 3 * time.Second
)

type usageRequest struct {
	User     string `json:"user"`
	AllUsers bool   `json:"all_users"`
}

func (r usageRequest) covers(sb sandbox.Record) bool {
	return sb.Ready() && (r.AllUsers || mayUse(r.User, sb))
}

// Usage measures the running sandboxes that the caller can use, or everyone's. It asks only the nodes that have any.
func (c *Control) Usage(ctx context.Context, caller Caller, allUsers bool) (warren.UsageReport, error) {
	if err := checkAllUsers(caller, allUsers); err != nil {
		return warren.UsageReport{}, err
	}
	request, nodes := usageRequest{caller.User, allUsers}, map[string]bool{}
	for _, sb := range c.catalog.Sandboxes() {
		if request.covers(sb) {
			nodes[sb.Node] = true
		}
	}
	ctx, cancel := context.WithTimeout(ctx, usageWait)
	defer cancel()
	var (
		mu     sync.Mutex
		asks   sync.WaitGroup
		report = warren.UsageReport{Items: []warren.SandboxUsage{}, MissingNodes: []string{}}
	)
	for node := range nodes {
		asks.Go(func() {
			items, err := c.usageOn(ctx, node, request)
			mu.Lock()
			defer mu.Unlock()
			if report.Items = append(report.Items, items...); err != nil {
				report.MissingNodes = append(report.MissingNodes, node)
			}
		})
	}
	asks.Wait()
	slices.Sort(report.MissingNodes)
	slices.SortFunc(report.Items, func(a, b warren.SandboxUsage) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	return report, nil
}

func (c *Control) usageOn(ctx context.Context, node string, r usageRequest) ([]warren.SandboxUsage, error) {
	switch {
	case node == c.catalog.Self():
		return c.usageHere(ctx, r)
	case c.cluster.Answers(node):
		return peer.Call[[]warren.SandboxUsage](ctx, c.cluster.Calls, node, callUsage, r)
	}
	return nil, warren.ErrUnavailable
}

func (c *Control) usageHere(_ context.Context, r usageRequest) (items []warren.SandboxUsage, _ error) {
	for _, sb := range c.catalog.SandboxesOn(c.catalog.Self()) {
		if !r.covers(sb) {
			continue
		}
		if usage, running := c.node.Usage(sb); running {
			items = append(items, usage)
		}
	}
	return items, nil
}
