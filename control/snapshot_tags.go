package control

import (
	"context"
	"errors"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// retiredKey makes a snapshot count as an old version of a blueprint, which goes with its last sandbox.
const retiredKey = "retired"

// Own returns the caller's snapshots of a name, or of every name, newest first. It leaves out those that are on their way out.
func (ss *Snapshots) Own(caller Caller, name string) (list []warren.Snapshot) {
	var family []catalog.Snapshot
	if name == "" {
		family = ss.catalog.SnapshotsOf(caller.User)
	} else {
		family = ss.catalog.SnapshotsNamed(caller.User, name)
	}
	for _, s := range family {
		if !s.Superseded() {
			list = append(list, ss.show(caller, s))
		}
	}
	slices.SortFunc(list, func(a, b warren.Snapshot) int { return b.CreatedAt.Compare(a.CreatedAt) })
	return list
}

// AwaitReady returns one of the caller's snapshots once it is ready, or why it has failed.
func (ss *Snapshots) AwaitReady(ctx context.Context, caller Caller, id string) (s warren.Snapshot, err error) {
	waitErr := ss.catalog.Await(ctx, func() bool {
		s, err = ss.Get(caller, id)
		return err != nil || s.Status != warren.SnapshotBuilding
	})
	if s.Status == warren.SnapshotFailed {
		err = warren.Errorf(warren.ErrConflict, "snapshot %q has failed: %s", s.Name, s.StatusMessage)
	}
	return s, errors.Join(waitErr, err)
}

func (ss *Snapshots) checkTags(caller Caller, name string, tags []string) error {
	if len(tags) == 0 || len(tags) > maxTags {
		return warren.Invalidf("tags", "a snapshot may be given from 1 to %d tags", maxTags)
	}
	for _, tag := range tags {
		if !snapshotTag.MatchString(tag) || IsID(tag) {
			return warren.Invalidf("tags", "%.140q can't be a tag: use up to 128 letters, digits and . _ -, and no UUID", tag)
		}
	}
	if _, missing := ss.snapshotFinder.findBlueprint(caller, name); missing == nil {
		return warren.Errorf(warren.ErrConflict, "%q is a blueprint's name; use another, or first remove it with `warren blueprint rm`", name)
	}
	return nil
}

// Tag moves tags to one of the caller's snapshots that is ready, or with remove takes them off it.
func (ss *Snapshots) Tag(ctx context.Context, caller Caller, id string, tags []string, remove bool) error {
	s, err := ss.findOwn(caller, id)
	if err != nil {
		return err
	}
	if err := ss.checkTags(caller, s.Name, tags); err != nil {
		return err
	}
	_, err = ss.catalog.UpdateSnapshot(ctx, s.ID, func(s *catalog.Snapshot) error {
		if s.Status != warren.SnapshotReady || s.Superseded() {
			return warren.Errorf(warren.ErrConflict, "snapshot %s is not ready, and so takes no tags", s.ID)
		}
		s.Tags = slices.DeleteFunc(s.Tags, func(tag string) bool { return slices.Contains(tags, tag) })
		if !remove {
			s.Tags = slices.Compact(slices.Sorted(slices.Values(append(s.Tags, tags...))))
		}
		if len(s.Tags) > maxTags {
			return warren.Invalidf("tags", "a snapshot may have %d tags", maxTags)
		}
		return nil
	})
	return err
}

// Retire deletes one of the caller's snapshots. One that is in use loses its tags, and goes with its last sandbox.
func (ss *Snapshots) Retire(ctx context.Context, caller Caller, id string) error {
	s, err := ss.findOwn(caller, id)
	if err != nil {
		return err
	}
	err = ss.Delete(ctx, caller, s.ID)
	if !errors.Is(err, warren.ErrConflict) {
		return err
	}
	_, err = ss.catalog.UpdateSnapshot(ctx, s.ID, func(s *catalog.Snapshot) error {
		s.Tags, s.Shared = nil, false
		s.Blueprint = catalog.Blueprint{Key: retiredKey}
		return nil
	})
	return err
}

func (ss *Snapshots) findOwn(caller Caller, ref string) (catalog.Snapshot, error) {
	s, err := ss.snapshotFinder.find(caller, ref)
	if err == nil && s.CreatedBy != caller.User {
		err = warren.Errorf(warren.ErrForbidden, "snapshot %q belongs to %s", s.Name, s.CreatedBy)
	}
	return s, err
}
