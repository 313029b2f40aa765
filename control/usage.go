package control

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	callUsage = "usage/1"
	// usageWait is how long a node has to answer.
	usageWait = 3 * time.Second
)

// Usage measures the running sandboxes of all nodes.
type Usage struct {
	catalog *catalog.Catalog
	cluster *cluster.Cluster
	node    usageNode
}

// usageNode is what [Usage] needs of this node.
type usageNode interface {
	Usage(sandbox.Record) (_ warren.SandboxUsage, running bool)
}

type usageRequest struct {
	User     string `json:"user"`
	AllUsers bool   `json:"all_users"`
}

func (r usageRequest) covers(sb sandbox.Record) bool {
	return sb.Ready() && (r.AllUsers || mayUse(r.User, sb))
}

// Report measures the running sandboxes that the caller can use, or everyone's. It asks only the nodes that have any.
func (u *Usage) Report(ctx context.Context, caller Caller, allUsers bool) (warren.UsageReport, error) {
	if err := checkAllUsers(caller, allUsers); err != nil {
		return warren.UsageReport{}, err
	}
	request, nodes := usageRequest{caller.User, allUsers}, map[string]bool{}
	for _, sb := range u.catalog.Sandboxes() {
		if request.covers(sb) {
			nodes[sb.Node] = true
		}
	}
	ctx, cancel := context.WithTimeout(ctx, usageWait)
	defer cancel()
	answers := fanOut(slices.Collect(maps.Keys(nodes)), func(node string) ([]warren.SandboxUsage, error) {
		if !u.cluster.Answers(node) {
			return nil, warren.ErrUnavailable
		}
		return callNode(ctx, u.cluster, node, callUsage, request, u.usageHere)
	})
	report := warren.UsageReport{Items: []warren.SandboxUsage{}, MissingNodes: []string{}}
	for node, items := range answers {
		if items == nil {
			report.MissingNodes = append(report.MissingNodes, node)
		} else {
			report.Items = append(report.Items, *items...)
		}
	}
	slices.Sort(report.MissingNodes)
	slices.SortFunc(report.Items, func(a, b warren.SandboxUsage) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	return report, nil
}

func (u *Usage) usageHere(_ context.Context, r usageRequest) (items []warren.SandboxUsage, _ error) {
	for _, sb := range u.catalog.SandboxesOn(u.catalog.Self()) {
		if !r.covers(sb) {
			continue
		}
		if usage, running := u.node.Usage(sb); running {
			items = append(items, usage)
		}
	}
	return items, nil
}
