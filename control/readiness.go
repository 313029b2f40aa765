package control

import (
	"sync"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// Readiness says whether the node can create sandboxes from the default snapshot.
type Readiness struct {
	catalog *catalog.Catalog

	mu sync.Mutex
	// unready is why it can't yet.
	unready error
}

// Check returns nil once the default template is built, and while the node can follow the catalog.
func (r *Readiness) Check() error {
	if err := r.catalog.Unreadable(); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unready != nil {
		return warren.Errorf(warren.ErrUnavailable, "%w", r.unready)
	}
	return nil
}

// setUnready records why creates from the default snapshot don't work yet, or with nil that they do.
func (r *Readiness) setUnready(why error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unready = why
}
