package catalog

// Holdings counts the records of one user's that no quota does.
type Holdings struct{ Keys, Registries, Snapshots, Volumes int }

// Holdings copies no record, so it is quick however many there are.
func (c *Catalog) Holdings(user string) Holdings {
	s, own := c.state, createdBy(user)
	s.mu.RLock()
	defer s.mu.RUnlock()
	return Holdings{len(s.keys.index[own]), len(s.registries.index[own]), len(s.snapshots.index[own]), len(s.volumes.index[own])}
}
