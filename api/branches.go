package api

import (
	"cmp"
	"net/http"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control"
)

func (s *server) pauseSandbox(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	if err := decode(w, r, &struct{}{}); err != nil {
		return err
	}
	return done(w, s.Control.Lifecycle.Pause(r.Context(), caller, sb.ID))
}

func (s *server) moveSandbox(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	var req struct {
		Node string `json:"node"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	sb, err := s.Control.Lifecycle.Move(r.Context(), caller, sb.ID, req.Node)
	return answer(w, http.StatusOK, s.located(r, sb), err)
}

func (s *server) forkSandbox(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	var req struct {
		Count *int `json:"count"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	children, err := s.Control.Forks.Create(r.Context(), caller, sb.ID, *cmp.Or(req.Count, new(1)))
	var items []warren.Sandbox
	for _, child := range children {
		items = append(items, s.located(r, child))
	}
	return answer(w, http.StatusCreated, map[string]any{"items": items}, err)
}

func (s *server) restoreSandbox(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	var req struct {
		Snapshot      string `json:"snapshot"`
		RestoreMemory *bool  `json:"restore_memory"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	// An empty request must not cost a sandbox all that it holds.
	if req.Snapshot == "" {
		return warren.Invalidf("snapshot", "snapshot is missing; give the id or name[:tag] to roll back to")
	}
	sb, err := s.Control.Lifecycle.Restore(r.Context(), caller, sb.ID, req.Snapshot, req.RestoreMemory)
	return answer(w, http.StatusOK, s.located(r, sb), err)
}

func (s *server) captureSnapshot(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	var req struct {
		control.NewCapture
		Checkpoint unsupported `json:"checkpoint"`
	}
	if err := decodeRefusing(w, r, &req); err != nil {
		return err
	}
	snapshot, err := s.Control.Captures.Create(r.Context(), caller, sb.ID, req.NewCapture)
	return answer(w, http.StatusCreated, snapshot, err)
}
