package sandbox

import (
	"slices"
	"time"
)

// This file has the events about a sandbox's replicas.

// Replicated reports that the owner has made a replica.
type Replicated struct {
	Replica Replica
	// Checkpoint is the newest replica that another node holds, or zero. A sandbox
	// with failover keeps it until another node has the new one.
	Checkpoint Replica
}

func (e Replicated) apply(r *Record, _ time.Time) error {
	hasOlder := e.Checkpoint.Digest != "" && e.Checkpoint.Digest != e.Replica.Digest
	switch {
	case r.HasFailover() && hasOlder:
		r.Replicas = []Replica{e.Replica, e.Checkpoint}
	case r.HasFailover() || e.Replica.UpToDate:
		r.Replicas = []Replica{e.Replica}
	}
	return nil
}

// ReplicasStale reports that the owner is about to boot the sandbox, which writes to its disk.
type ReplicasStale struct{}

func (ReplicasStale) apply(r *Record, _ time.Time) error {
	r.markReplicasStale()
	return nil
}

// HoldersChanged reports that a node has gained or lost the files of a replica.
type HoldersChanged struct {
	Digest string
	// Node is the one that reports, and Holders is the new list.
	Node    string
	Holders []string
	// Refetch says that the node's files are damaged, and another node has good ones.
	Refetch bool
}

func (e HoldersChanged) apply(r *Record, _ time.Time) error {
	i := slices.IndexFunc(r.Replicas, func(replica Replica) bool { return replica.Digest == e.Digest })
	if i < 0 {
		return nil
	}
	r.Replicas = slices.Clone(r.Replicas)
	r.Replicas[i].Holders = e.Holders
	byOwner := e.Node == r.Node
	if i == 0 && !byOwner && slices.Contains(e.Holders, e.Node) {
		// The newest now outlasts the owner, so the older checkpoint isn't needed.
		r.Replicas = r.Replicas[:1]
	}
	if e.Refetch && byOwner && r.Replicas[i].UpToDate && r.Resting() {
		// The sandbox's own files are the very same ones.
		r.Contents.Remote = true
	}
	if len(e.Holders) == 0 && !r.Contents.Remote {
		// The owner makes another, if it can.
		r.Replicas = slices.Delete(r.Replicas, i, i+1)
	}
	return nil
}

// FilesMissing reports that the owner lacks the files of a sandbox that has an up-to-date replica.
type FilesMissing struct{}

func (FilesMissing) apply(r *Record, _ time.Time) error {
	r.Contents.Remote = true
	return nil
}

// Fetched reports that the owner has made the sandbox's files from its newest replica.
type Fetched struct{}

func (Fetched) apply(r *Record, _ time.Time) error {
	r.Contents.Remote = false
	return nil
}
