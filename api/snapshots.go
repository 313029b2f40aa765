package api

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
)

// uploadStall is how long the upload of an archive may stand still.
const uploadStall = 5 * time.Minute

var snapshotListing = listing[warren.Snapshot]{
	key: "snapshots", pageSize: 50,
	// Clients know "deleting", which no snapshot is for long enough to be seen.
	statuses: []string{string(warren.SnapshotBuilding), string(warren.SnapshotReady), string(warren.SnapshotFailed), "deleting"},
	facts: func(s warren.Snapshot) facts {
		return facts{s.ID, s.Name, string(s.Status), s.CreatedBy, s.CreatedAt, s.Labels}
	},
}

// A name's slashes may come encoded or not.
func (s *server) snapshotRoutes() map[string]operation {
	return map[string]operation{
		"POST /snapshots":                  s.createSnapshot,
		"POST /snapshots/import":           s.importSnapshot,
		"GET /snapshots":                   s.listSnapshots,
		"GET /snapshots/{ref...}":          s.getSnapshot,
		"PATCH /snapshots/{ref...}":        s.updateSnapshot,
		"DELETE /snapshots/{ref...}":       s.deleteSnapshot,
		"GET /snapshots-by-name/{name...}": s.snapshotTags,
	}
}

func (s *server) createSnapshot(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req struct {
		control.NewSnapshot
		NestedVirtualization unsupported `json:"nested_virtualization"`
	}
	if err := decodeRefusing(w, r, &req); err != nil {
		return err
	}
	snapshot, err := s.Control.Snapshots.Create(r.Context(), caller, req.NewSnapshot)
	return answer(w, http.StatusCreated, snapshot, err)
}

func (s *server) importSnapshot(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	q, err := reply.Query(r, "name", "tag", "fs_capacity_bytes", "shared", "throwaway")
	if err != nil {
		return err
	}
	shared, sharedErr := boolean(q, "shared")
	throwaway, throwawayErr := boolean(q, "throwaway")
	size, sizeErr := number(q, "fs_capacity_bytes", 1, math.MaxInt64, 0)
	if err := cmp.Or(sharedErr, throwawayErr, sizeErr); err != nil {
		return err
	}
	n := control.NewSnapshot{Name: q.Get("name"), Tag: q.Get("tag"), Shared: shared, Throwaway: throwaway}
	if size > 0 {
		n.FSCapacityBytes = &size
	}
	snapshot, err := s.Control.Snapshots.Import(r.Context(), caller, n, upload{r, http.NewResponseController(w)})
	return answer(w, http.StatusCreated, snapshot, err)
}

// upload is a request's body that fails once it stalls.
type upload struct {
	r    *http.Request
	conn *http.ResponseController
}

func (u upload) Read(p []byte) (int, error) {
	_ = u.conn.SetReadDeadline(time.Now().Add(uploadStall))
	defer u.conn.SetReadDeadline(time.Time{}) //nolint:errcheck // It fails only where there are no deadlines.
	return u.r.Body.Read(p)
}

func (s *server) listSnapshots(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	return snapshotListing.serve(w, r, caller.User, func(allUsers bool) ([]warren.Snapshot, error) {
		return s.Control.Snapshots.List(caller, allUsers)
	})
}

func (s *server) getSnapshot(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	snapshot, err := s.Control.Snapshots.Get(caller, r.PathValue("ref"))
	if err == nil {
		err = s.waitingForCopies(r, func(ctx context.Context) (err error) {
			snapshot, err = s.Control.Snapshots.AwaitReplicas(ctx, caller, snapshot.ID)
			return err
		})
	}
	return answer(w, http.StatusOK, snapshot, err)
}

func (s *server) updateSnapshot(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req struct {
		Shared    *bool `json:"shared"`
		Evictable *bool `json:"evictable"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	snapshot, err := s.Control.Snapshots.Get(caller, r.PathValue("ref"))
	if err == nil && req.Evictable != nil {
		snapshot, err = s.Control.Snapshots.SetEvictable(r.Context(), caller, snapshot.ID, *req.Evictable)
	}
	if err == nil && req.Shared != nil {
		snapshot, err = s.Control.Snapshots.Share(r.Context(), caller, snapshot.ID, *req.Shared)
	}
	return answer(w, http.StatusOK, snapshot, err)
}

func (s *server) prefetch(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req struct {
		Snapshot string `json:"snapshot"`
		Node     string `json:"node"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	return done(w, s.Control.Storage.Prefetch(r.Context(), caller, req.Snapshot, req.Node))
}

func (s *server) deleteSnapshot(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	if err := decode(w, r, &struct{}{}); err != nil {
		return err
	}
	return done(w, s.Control.Snapshots.Delete(r.Context(), caller, r.PathValue("ref")))
}

func (s *server) snapshotTags(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	family, err := s.Control.Snapshots.Named(caller, r.PathValue("name"))
	tags := []map[string]string{}
	for _, snapshot := range family {
		for _, tag := range snapshot.Tags {
			tags = append(tags, map[string]string{"tag": tag, "snapshot_id": snapshot.ID})
		}
	}
	slices.SortFunc(tags, func(a, b map[string]string) int { return cmp.Compare(a["tag"], b["tag"]) })
	return answer(w, http.StatusOK, map[string]any{"name": r.PathValue("name"), "tags": tags}, err)
}
