package api

import (
	"net/http"
	"strconv"

	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
)

func (s *server) listNodes(w http.ResponseWriter, _ *http.Request, caller control.Caller) error {
	return answer(w, http.StatusOK, map[string]any{"items": s.Control.Nodes.List(caller)}, nil)
}

func (s *server) getNode(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	n, err := s.Control.Nodes.Get(caller, r.PathValue("name"))
	return answer(w, http.StatusOK, n, err)
}

func (s *server) storage(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	storage, err := s.Control.Storage.Report(r.Context(), caller, r.URL.Query().Get("node"))
	return answer(w, http.StatusOK, storage, err)
}

func (s *server) cordoning(cordoned, draining bool) operation {
	return func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
		if err := decode(w, r, &struct{}{}); err != nil {
			return err
		}
		n, err := s.Control.Nodes.Cordon(r.Context(), caller, r.PathValue("name"), cordoned, draining)
		return answer(w, http.StatusOK, n, err)
	}
}

func (s *server) removeNode(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	q, err := reply.Query(r, "force")
	if err != nil {
		return err
	}
	force, err := boolean(q, "force")
	if err != nil {
		return err
	}
	if err := reply.Decode(w, r, &struct{}{}); err != nil {
		return err
	}
	return done(w, s.Control.Nodes.Remove(r.Context(), caller, r.PathValue("name"), force))
}

func (s *server) createJoinToken(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req struct {
		ExpiresInSeconds int64 `json:"expires_in_seconds"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	token, err := s.Control.Nodes.JoinToken(r.Context(), caller, req.ExpiresInSeconds)
	w.Header().Set("Cache-Control", "no-store")
	return answer(w, http.StatusCreated, token, err)
}

func (s *server) backUp(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	if err := decode(w, r, &struct{}{}); err != nil {
		return err
	}
	backup, err := s.Control.Backups.Create(r.Context(), caller)
	if err == nil {
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", strconv.Itoa(len(backup)))
		_, _ = w.Write(backup)
	}
	return err
}

// Waiting answers for a node that can't serve yet, with why.
func Waiting(why error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		identify(w, r)
		if r.URL.Path == "/healthz" {
			reply.JSON(w, http.StatusOK, map[string]string{"status": "ok"})
			return
		}
		reply.Error(w, why)
	})
}
