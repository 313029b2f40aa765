package api

import (
	"net/http"

	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
)

func (s *server) usage(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	q, err := reply.Query(r, "all")
	if err != nil {
		return err
	}
	all, err := boolean(q, "all")
	if err != nil {
		return err
	}
	report, err := s.Control.Usage.Report(r.Context(), caller, all)
	return answer(w, http.StatusOK, report, err)
}
