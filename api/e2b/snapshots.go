package e2b

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
)

func (s *Server) snapshotRoutes() map[string]operation {
	return map[string]operation{
		"POST /sandboxes/{id}/snapshots": s.onSandbox(s.onOwner(s.capture, false)),
		"GET /snapshots":                 s.listSnapshots,
	}
}

func showSnapshot(snapshot warren.Snapshot) map[string]any {
	// One that has lost its tags is known by its id.
	names := []string{snapshot.Name + ":" + snapshot.ID}
	if len(snapshot.Tags) > 0 {
		names = nil
	}
	for _, tag := range swapTags(snapshot.Tags) {
		names = append(names, snapshot.Name+":"+tag)
	}
	return map[string]any{"snapshotID": names[0], "names": names}
}

func (s *Server) capture(w http.ResponseWriter, r *http.Request, caller control.Caller, sb control.Addressed) error {
	var req struct {
		Name   string `json:"name"`
		Memory *bool  `json:"memory"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	name, tag, err := splitName(cmp.Or(req.Name, "snapshot-"+rand.Text()[:12]))
	if err != nil {
		return err
	}
	// E2B's snapshots keep their sandbox's variables and size.
	snapshot, err := s.Control.Captures.Create(r.Context(), caller, sb.ID, control.NewCapture{
		Name: name, Tag: swapTag(cmp.Or(tag, defaultTag)), IncludeMemory: valueOr(req.Memory, true),
		Include: []string{"env_vars", "resources"}, ConfirmSecrets: true,
	})
	if err == nil {
		snapshot, err = s.Control.Snapshots.AwaitReady(r.Context(), caller, snapshot.ID)
	}
	return answer(w, http.StatusCreated, showSnapshot(snapshot), err)
}

func (s *Server) listSnapshots(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	query, err := reply.Query(r, "sandboxID", "name", "limit", "nextToken")
	if err != nil {
		return err
	}
	name, tag, _ := strings.Cut(query.Get("name"), ":")
	source := control.IDIn(query.Get("sandboxID"))
	found := slices.DeleteFunc(s.Control.Snapshots.Own(caller, strings.ToLower(name)), func(snapshot warren.Snapshot) bool {
		captured := snapshot.SourceSandboxID != "" && snapshot.Status == warren.SnapshotReady
		tagged := tag == "" || slices.Contains(snapshot.Tags, swapTag(tag))
		return !captured || !tagged || source != "" && source != snapshot.SourceSandboxID
	})
	return page(w, query, found, positionOfSnapshot, showSnapshot)
}

func positionOfSnapshot(snapshot warren.Snapshot) position {
	return position{snapshot.CreatedAt, snapshot.ID}
}
