package api

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control"
)

var approvalListing = listing[warren.Approval]{
	statuses: []string{string(warren.ApprovalPending), string(warren.ApprovalApproved), string(warren.ApprovalDenied)},
	extra:    []string{"sandbox", "interpreter"},
	facts: func(a warren.Approval) facts {
		return facts{id: a.ID, name: cmp.Or(a.Host, a.Tool), status: string(a.Status), createdBy: a.User, createdAt: a.CreatedAt}
	},
}

func (s *server) listApprovals(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	return approvalListing.serve(w, r, caller.User, func(allUsers bool) ([]warren.Approval, error) {
		list, err := s.Control.Approvals.List(caller, allUsers)
		if ref := r.URL.Query().Get("sandbox"); err == nil && ref != "" {
			var sb warren.Sandbox
			sb, err = s.Control.Sandboxes.Get(caller, ref)
			list = slices.DeleteFunc(list, func(a warren.Approval) bool { return a.SandboxID != sb.ID })
		}
		if ref := r.URL.Query().Get("interpreter"); err == nil && ref != "" {
			var i warren.Interpreter
			i, err = s.Control.Interpreters.Get(caller, ref)
			list = slices.DeleteFunc(list, func(a warren.Approval) bool { return a.InterpreterID != i.ID })
		}
		return list, err
	})
}

func (s *server) getApproval(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	a, err := s.Control.Approvals.Get(caller, r.PathValue("id"))
	return answer(w, http.StatusOK, a, err)
}

func (s *server) deciding(status warren.ApprovalStatus) operation {
	return func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
		var req struct {
			Scope     warren.ApprovalScope `json:"scope"`
			IfPending bool                 `json:"if_pending"`
		}
		if err := decode(w, r, &req); err != nil {
			return err
		}
		a, err := s.Control.Approvals.Decide(r.Context(), caller, r.PathValue("id"), status, req.Scope, req.IfPending)
		return answer(w, http.StatusOK, a, err)
	}
}

func (s *server) deleteApproval(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	if err := decode(w, r, &struct{}{}); err != nil {
		return err
	}
	return done(w, s.Control.Approvals.Delete(r.Context(), caller, r.PathValue("id")))
}
