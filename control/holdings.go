package control

import "github.com/warren-sandbox/warren"

// Every node has the whole catalog in memory, so these bound what one user adds to it.
// Requests that come at once can pass them by as many.
const (
	maxKeys       = 10_000
	maxRegistries = 10_000
	maxSnapshots  = 100_000
	maxVolumes    = 10_000
)

// maxBuilds bounds the snapshots that a node is making for one user, most of which then wait for their turn to boot.
const maxBuilds = 10_000

func errTooMany(most int, what string) error {
	return warren.Errorf(warren.ErrOverQuota, "a user can have %d %s; delete some first", most, what)
}

func (d *snapshotDrafts) roomForSnapshot(user string) error {
	if d.catalog.Holdings(user).Snapshots >= maxSnapshots {
		return errTooMany(maxSnapshots, "snapshots")
	}
	making := 0
	for _, s := range d.catalog.SnapshotsBuilding(d.catalog.Self()) {
		if s.CreatedBy == user {
			making++
		}
	}
	if making >= maxBuilds {
		return warren.Errorf(warren.ErrOverQuota, "the node is already making %d of your snapshots; try again once some are ready", maxBuilds)
	}
	return nil
}
