package catalog

// Change is one record, before and after a commit. Before is nil for a new
// record, and After for one that is gone. Neither may be edited.
type Change struct{ Before, After any }

// Watch has each later change reported, in order, before whoever asked for it is
// answered. watcher may read the catalog. It must be quick, and change nothing there.
func (c *Catalog) Watch(watcher func(Change)) {
	c.state.mu.Lock()
	defer c.state.mu.Unlock()
	c.state.watcher = watcher
}
