package api

import (
	"net/http"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control"
)

var blueprintListing = listing[warren.Blueprint]{
	facts: func(b warren.Blueprint) facts {
		return facts{id: b.SnapshotID, name: b.Name, createdBy: b.CreatedBy, createdAt: b.CreatedAt}
	},
}

func (s *server) listBlueprints(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	return blueprintListing.serve(w, r, caller.User, func(bool) ([]warren.Blueprint, error) { return s.Control.Blueprints.List(caller), nil })
}

func (s *server) getBlueprint(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	b, err := s.Control.Blueprints.Get(caller, r.PathValue("name"))
	return answer(w, http.StatusOK, b, err)
}

func (s *server) deleteBlueprint(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	if err := decode(w, r, &struct{}{}); err != nil {
		return err
	}
	return done(w, s.Control.Blueprints.Delete(r.Context(), caller, r.PathValue("name")))
}

func (s *server) applyBlueprint(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var a control.Application
	req, err := readBuildRequest(w, r, "blueprint", &a.Spec)
	if err != nil {
		return err
	}
	a.Fresh = req.fresh
	a.Files = req.files
	a.Context = req.context
	a.Begin = req.begin
	b, err := s.Control.Blueprints.Apply(r.Context(), caller, a)
	return req.end("blueprint", b, err)
}
