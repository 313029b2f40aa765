package control

import (
	"context"
	"sync"

	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/peer"
)

// fanOut asks several nodes at once, and returns their answers by name, with nil for each that gave none.
func fanOut[T any](nodes []string, ask func(node string) (T, error)) map[string]*T {
	found := make([]*T, len(nodes))
	var asks sync.WaitGroup
	for i, node := range nodes {
		asks.Go(func() {
			if answer, err := ask(node); err == nil {
				found[i] = &answer
			}
		})
	}
	asks.Wait()
	answers := make(map[string]*T, len(nodes))
	for i, node := range nodes {
		answers[node] = found[i]
	}
	return answers
}

// callNode makes a peer call to a node, or runs here in its place if that node is this one.
func callNode[In, Out any](
	ctx context.Context, members *cluster.Cluster, node, method string, request In, here func(context.Context, In) (Out, error),
) (Out, error) {
	if node == members.Catalog.Self() {
		return here(ctx, request)
	}
	return peer.Call[Out](ctx, members.Calls, node, method, request)
}
