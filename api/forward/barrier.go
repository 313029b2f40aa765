package forward

import (
	"context"
	"net/http"
	"time"

	"github.com/warren-sandbox/warren/cluster/peer"
)

const (
	// staleHeader is on each reply of a node that couldn't make sure that its catalog has every change.
	staleHeader = "X-Warren-Stale"
	// briefSync bounds the wait of a request that needs no quorum.
	briefSync = time.Second
)

// Cluster brings this node's catalog up to date.
type Cluster interface {
	// Sync has later reads show every change that any node has acknowledged. It fails without a quorum.
	Sync(context.Context) error
	// KeepUp waits until the catalog has all that the node which relayed a request had.
	KeepUp(r *http.Request, limit time.Duration) error
}

// Freshness says how up to date a request needs the catalog to be.
type Freshness int

const (
	// Required refuses the request without a quorum, before any work is done. It is for changes.
	Required Freshness = iota
	// Preferred goes on without a quorum, and marks the reply as stale.
	Preferred
	// PreferredBriefly is Preferred with a short wait. It is for requests into a sandbox.
	PreferredBriefly
	// Unneeded doesn't wait.
	Unneeded
)

// Barrier is the read barrier: it waits until the catalog shows every change that a request's client can know of.
// A request that another node has relayed passed the barrier there, so it waits only to catch up with that node.
func Barrier(w http.ResponseWriter, r *http.Request, cluster Cluster, need Freshness) error {
	if peer.Caller(r.Context()) != "" {
		takeRoute(r)
		_ = cluster.KeepUp(r, briefSync)
		return nil
	}
	if need == Unneeded {
		return nil
	}
	ctx := r.Context()
	if need == PreferredBriefly {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, briefSync)
		defer cancel()
	}
	err := cluster.Sync(ctx)
	if err == nil || need == Required {
		return err
	}
	w.Header().Set(staleHeader, "true")
	return nil
}
