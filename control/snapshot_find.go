package control

import (
	"cmp"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// snapshotFinder resolves a snapshot's id or name, among those that a caller may see.
type snapshotFinder struct {
	catalog *catalog.Catalog

	readiness *Readiness
}

func noSnapshot(ref string) error {
	return warren.Errorf(warren.ErrNotFound, "there is no snapshot %.300q of yours or shared with you; `warren snapshot ls` lists them", ref)
}

// find takes an id or name[:tag].
func (f *snapshotFinder) find(caller Caller, ref string) (catalog.Snapshot, error) {
	if IsID(ref) {
		snapshot, err := f.catalog.Snapshot(strings.ToLower(ref))
		if err != nil || !snapshot.Shared && snapshot.CreatedBy != caller.User && !caller.admin() {
			return catalog.Snapshot{}, noSnapshot(ref)
		}
		return snapshot, nil
	}
	name, tag, tagged := strings.Cut(ref, ":")
	if !tagged {
		tag = defaultTag
	}
	family, err := f.named(caller, name)
	if err != nil {
		return catalog.Snapshot{}, err
	}
	for _, picks := range []func(catalog.Snapshot) bool{
		func(s catalog.Snapshot) bool { return slices.Contains(s.Tags, tag) },
		func(s catalog.Snapshot) bool {
			return !tagged && s.Status == warren.SnapshotReady && len(s.Tags) == 0 && !s.Superseded()
		},
		func(s catalog.Snapshot) bool { return s.Status != warren.SnapshotReady && s.BuildTag == tag },
	} {
		if i := slices.IndexFunc(family, picks); i >= 0 {
			return family[i], nil
		}
	}
	return catalog.Snapshot{}, noSnapshot(ref)
}

// named returns one user's snapshots of a name, newest first. The
// caller's own hide any that others share, so nobody can take over a name in use.
func (f *snapshotFinder) named(caller Caller, name string) ([]catalog.Snapshot, error) {
	family := f.catalog.SnapshotsNamed(caller.User, name)
	if len(family) == 0 {
		family = f.catalog.SnapshotsShared(name)
	}
	for _, s := range family {
		if s.CreatedBy != family[0].CreatedBy {
			return nil, warren.Errorf(warren.ErrConflict,
				"both %s and %s share a snapshot named %q; use its id", family[0].CreatedBy, s.CreatedBy, name)
		}
	}
	slices.SortFunc(family, func(a, b catalog.Snapshot) int {
		return cmp.Or(b.CreatedAt.Compare(a.CreatedAt), cmp.Compare(a.ID, b.ID))
	})
	return family, nil
}

// findUsable finds a snapshot that the caller may start from now. Empty means the default one.
func (f *snapshotFinder) findUsable(caller Caller, ref string) (catalog.Snapshot, error) {
	snapshot, err := f.find(caller, cmp.Or(ref, warren.DefaultSnapshot))
	switch {
	case err != nil && ref == "":
		err = cmp.Or(f.readiness.Check(), err)
	case err != nil:
	case !snapshot.Shared && snapshot.CreatedBy != caller.User:
		err = warren.Errorf(warren.ErrForbidden, "snapshot %s is private to %s", snapshot.ID, snapshot.CreatedBy)
	case snapshot.Status == warren.SnapshotBuilding:
		err = warren.Errorf(warren.ErrConflict, "snapshot %q is still building; wait until it is ready", snapshot.Name)
	case snapshot.Status == warren.SnapshotFailed:
		err = warren.Errorf(warren.ErrConflict, "snapshot %q has failed: %s", snapshot.Name, snapshot.StatusMessage)
	}
	return snapshot, err
}

func (f *snapshotFinder) findBlueprint(caller Caller, name string) (catalog.Snapshot, error) {
	family := f.catalog.SnapshotsNamed(caller.User, name)
	if i := slices.IndexFunc(family, catalog.Snapshot.Published); i >= 0 {
		return family[i], nil
	}
	return catalog.Snapshot{}, warren.Errorf(warren.ErrNotFound, "you have no blueprint %.300q", name)
}
