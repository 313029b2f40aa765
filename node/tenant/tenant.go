// Package tenant keeps the machines of different users from mapping the same pages.
//
// The host's page cache goes by inode, so machines share pages exactly when they map
// the same root or memory file. The first tenant to need such a file claims it, and
// every other tenant gets a copy. A node with one user therefore copies nothing.
//
// It is implementation, and no part of Warren's Go API.
package tenant

import (
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// ID names the machines that may share pages: those of one user, or those of one
// snapshot that its owner has shared. It can be part of a file's name.
type ID string

// snapshotPrefix has a character that no user's name has.
const snapshotPrefix = "snapshot="

// Of returns the tenant of a user's machines that start from a snapshot.
func (s *Store) Of(user string, snapshot catalog.Snapshot) ID {
	shared := snapshot.Shared
	if snapshot.Name == warren.DefaultSnapshot || snapshot.Name == warren.JupyterSnapshot {
		// Everyone may use it, though nobody chose to share it.
		shared = s.cfg.ShareDefault
	}
	if shared {
		return ID(snapshotPrefix + snapshot.ID)
	}
	return ID(user)
}

// Snapshot returns the id of the shared snapshot that the tenant stands for, if it is no user.
func (id ID) Snapshot() (snapshotID string, ok bool) {
	return strings.CutPrefix(string(id), snapshotPrefix)
}
