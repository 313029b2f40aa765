package api

import (
	"net/http"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control"
)

var quotaListing = listing[warren.Quota]{facts: func(q warren.Quota) facts { return facts{id: q.User, name: q.User} }}

func (s *server) listQuotas(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	return quotaListing.serve(w, r, caller.User, func(bool) ([]warren.Quota, error) { return s.Control.Quotas.List(caller), nil })
}

func (s *server) getQuota(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	quota, err := s.Control.Quotas.Get(caller, r.PathValue("user"))
	return answer(w, http.StatusOK, quota, err)
}

func (s *server) setQuota(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var limits warren.QuotaLimits
	if err := decode(w, r, &limits); err != nil {
		return err
	}
	quota, err := s.Control.Quotas.Set(r.Context(), caller, r.PathValue("user"), limits)
	return answer(w, http.StatusOK, quota, err)
}

func (s *server) deleteQuota(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	if err := decode(w, r, &struct{}{}); err != nil {
		return err
	}
	return done(w, s.Control.Quotas.Delete(r.Context(), caller, r.PathValue("user")))
}
