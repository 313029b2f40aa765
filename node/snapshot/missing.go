package snapshot

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// lookEvery is how often the node looks for snapshots whose images no node has.
const lookEvery = time.Minute

var errNoRegistry = errors.New("it didn't come from a registry")

// retry is when an image's registry is next asked for it. The wait doubles up to askAgainAfter while the answer stays the same.
type retry struct {
	at   time.Time
	wait time.Duration
	lost bool
}

// WatchImages keeps the status of snapshots true to their images until ctx ends. One whose image no node has, and
// no registry offers, is failed for as long as that lasts. An image that must be kept is pulled again if room allows its size.
func (s *Store) WatchImages(ctx context.Context, room func(bytes int64) bool) {
	retries := map[string]retry{}
	for {
		missing := s.missing(ctx)
		maps.DeleteFunc(retries, func(id string, _ retry) bool { return missing[id].ID == "" })
		for id, snapshot := range missing {
			last := retries[id]
			if time.Now().Before(last.at) && last.lost == snapshot.ImageLost() {
				continue
			}
			err := s.seek(ctx, snapshot, room)
			if ctx.Err() != nil {
				return
			}
			s.noteImage(ctx, id, err)
			next := retry{wait: lookEvery / 2, lost: err != nil}
			if next.lost == last.lost {
				next.wait = min(max(2*last.wait, next.wait), askAgainAfter)
			}
			next.at = time.Now().Add(next.wait)
			retries[id] = next
		}
		select {
		case <-time.After(lookEvery):
		case <-ctx.Done():
			return
		}
	}
}

// missing returns, by id, the snapshots that this node is to find an image for. It makes those ready whose image is back.
func (s *Store) missing(ctx context.Context) map[string]catalog.Snapshot {
	missing := map[string]catalog.Snapshot{}
	for _, snapshot := range s.cfg.Catalog.Snapshots() {
		switch {
		case snapshot.ImageLost() && s.has(snapshot):
			s.noteImage(ctx, snapshot.ID, nil)
		case s.nowhere(snapshot) && s.seeker(snapshot) == s.cfg.Catalog.Self():
			missing[snapshot.ID] = snapshot
		}
	}
	return missing
}

func (s *Store) has(snapshot catalog.Snapshot) bool {
	_, err := s.cfg.Images.Get(snapshot.Image)
	return !errors.Is(err, warren.ErrNotFound)
}

// nowhere reports whether a finished snapshot is only an image, which no node has. A node that is lost may yet come back with it.
func (s *Store) nowhere(snapshot catalog.Snapshot) bool {
	cat := s.cfg.Catalog
	finished := snapshot.Status == warren.SnapshotReady || snapshot.ImageLost()
	if !finished || snapshot.Capture != "" || snapshot.CreatedBy == catalog.SystemUser {
		return false
	}
	// One from before the cluster names no holders at first.
	unclaimed := cat.Clustered() && len(snapshot.Holders) == 0 && snapshot.Replicas > 0
	elsewhere := slices.ContainsFunc(snapshot.Holders, func(name string) bool {
		member := cat.Member(name)
		return name != cat.Self() && member.Name != "" && !member.Removed
	})
	return !unclaimed && !elsewhere && !s.has(snapshot)
}

// seeker names the one node that asks a snapshot's registry for its image.
func (s *Store) seeker(snapshot catalog.Snapshot) string {
	cat := s.cfg.Catalog
	if cat.Member(snapshot.Builder).Present() {
		return snapshot.Builder
	}
	for _, member := range cat.Members() {
		if member.Present() {
			return member.Name
		}
	}
	return cat.Self()
}

// seek returns why a snapshot's image can't be had, or nil if it can.
func (s *Store) seek(ctx context.Context, snapshot catalog.Snapshot, room func(bytes int64) bool) error {
	// Another node may have it for another snapshot. One that is evictable isn't fetched only to be dropped again.
	if !snapshot.Evictable && s.cfg.Catalog.Clustered() && s.cfg.Peers.FetchImage(ctx, snapshot) == nil {
		s.cfg.Peers.Arrived(snapshot.ID)
		return nil
	}
	if snapshot.DockerImage == "" {
		return errNoRegistry
	}
	if !snapshot.Evictable && room(snapshot.ImageBytes()) {
		err := s.pullAgain(ctx, snapshot)
		if !errors.Is(err, warren.ErrNoCapacity) {
			return err
		}
	}
	login, err := s.cfg.Login(snapshot)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, askWait)
	defer cancel()
	return s.cfg.Images.CanPullAgain(ctx, snapshot.DockerImage, snapshot.ImageDigest, login)
}

// noteImage fails a snapshot whose image can't be had for that cause, or with none makes it ready again.
func (s *Store) noteImage(ctx context.Context, id string, cause error) {
	_, err := s.cfg.Catalog.UpdateSnapshot(ctx, id, func(snapshot *catalog.Snapshot) error {
		switch {
		case cause == nil && snapshot.ImageLost():
			snapshot.Status, snapshot.StatusMessage = warren.SnapshotReady, ""
		case cause != nil && snapshot.Status == warren.SnapshotReady:
			message := fmt.Sprintf("no node has its image, and it can't be pulled again: %.1000v; "+
				"it is ready again once it can, or else delete it", cause)
			snapshot.Status, snapshot.StatusMessage = warren.SnapshotFailed, strings.ToValidUTF8(message, "?")
		}
		return nil
	})
	if err != nil && ctx.Err() == nil && !errors.Is(err, warren.ErrNotFound) {
		s.cfg.Log.Warn("record whether a snapshot's image can be had", "snapshot", id, "error", err)
	}
}
