package api

import (
	"net/http"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
)

var secretListing = listing[warren.Secret]{
	facts: func(s warren.Secret) facts { return facts{id: s.Name, name: s.Name, createdAt: s.CreatedAt} },
}

func (s *server) listSecrets(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	return secretListing.serve(w, r, caller.User, func(bool) ([]warren.Secret, error) { return s.Control.Secrets.List(caller), nil })
}

func (s *server) getSecret(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	secret, err := s.Control.Secrets.Get(caller, r.PathValue("name"))
	return answer(w, http.StatusOK, secret, err)
}

func (s *server) putSecret(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req struct {
		Value string   `json:"value"`
		Hosts []string `json:"hosts"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	secret, err := s.Control.Secrets.Put(r.Context(), caller, control.NewSecret{Name: r.PathValue("name"), Value: req.Value, Hosts: req.Hosts})
	return answer(w, http.StatusOK, secret, err)
}

func (s *server) deleteSecret(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	if err := decode(w, r, &struct{}{}); err != nil {
		return err
	}
	return done(w, s.Control.Secrets.Delete(r.Context(), caller, r.PathValue("name")))
}

func (s *server) publicKeys(w http.ResponseWriter, _ *http.Request) {
	keys, err := s.Control.Secrets.PublicKeys()
	if answer(w, http.StatusOK, map[string]any{"keys": keys}, err) != nil {
		reply.Error(w, err)
	}
}
