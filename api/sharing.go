package api

import (
	"net/http"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control"
)

func (s *server) shareSandbox(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	if err := decode(w, r, &struct{}{}); err != nil {
		return err
	}
	return done(w, s.Control.Sharing.Share(r.Context(), caller, sb.ID, r.PathValue("user")))
}

func (s *server) unshareSandbox(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	if err := decode(w, r, &struct{}{}); err != nil {
		return err
	}
	return done(w, s.Control.Sharing.Unshare(r.Context(), caller, sb.ID, r.PathValue("user")))
}
