package catalog

import (
	"context"
	"slices"
	"time"
)

// Cluster is the cluster's own record. It is zero until a node first looks for others.
type Cluster struct {
	ID string `json:"id"`
	// Generation grows each time that the catalog is restored or recovered.
	Generation int         `json:"generation"`
	Tokens     []JoinToken `json:"tokens,omitempty"`
	// Revision belongs to the catalog.
	Revision uint64 `json:"revision"`
}

// JoinToken is what a token is recognized by.
type JoinToken struct {
	Hash      string    `json:"hash"`
	ExpiresAt time.Time `json:"expires_at"`
}

const theCluster = "cluster"

func (Cluster) id() string            { return theCluster }
func (c Cluster) revision() uint64    { return c.Revision }
func (Cluster) indexKeys() []indexKey { return nil }

func (c Cluster) clone() Cluster {
	c.Tokens = slices.Clone(c.Tokens)
	return c
}

func (s *state) putCluster(c Cluster, index uint64) error {
	if err := s.clusters.admit(c); err != nil {
		return err
	}
	c.Revision = index
	s.clusters.put(c)
	return nil
}

// Cluster returns the cluster's record.
func (c *Catalog) Cluster() Cluster {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.clusters.rows[theCluster].clone()
}

// UpdateCluster is [Catalog.UpdateSnapshot] for the cluster's record.
func (c *Catalog) UpdateCluster(ctx context.Context, edit func(*Cluster) error) (Cluster, error) {
	read := func(string) (Cluster, error) { return c.Cluster(), nil }
	return update(ctx, c, read, theCluster, edit, func(cluster *Cluster) command { return command{PutCluster: cluster} })
}
