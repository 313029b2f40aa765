package api

import (
	"net/http"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control"
)

var keyListing = listing[warren.Key]{
	facts: func(k warren.Key) facts { return facts{id: k.ID, name: k.User, createdAt: k.CreatedAt} },
}

// ownRoutes are Warren's resources, which LangSmith's protocol doesn't have.
func (s *server) ownRoutes() map[string]operation {
	return map[string]operation{
		"POST /v1/keys": s.createKey,
		"GET /v1/keys": func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
			return keyListing.serve(w, r, caller.User, func(bool) ([]warren.Key, error) { return s.Control.Keys.List(caller), nil })
		},
		"DELETE /v1/keys/{id}": func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
			return done(w, s.Control.Keys.Revoke(r.Context(), caller, r.PathValue("id")))
		},
		"POST /v1/builds":                 s.buildDockerfile,
		"POST /v1/blueprints":             s.applyBlueprint,
		"GET /v1/blueprints":              s.listBlueprints,
		"GET /v1/blueprints/{name...}":    s.getBlueprint,
		"DELETE /v1/blueprints/{name...}": s.deleteBlueprint,
		"GET /v1/secrets":                 s.listSecrets,
		"GET /v1/secrets/{name}":          s.getSecret,
		"PUT /v1/secrets/{name}":          s.putSecret,
		"DELETE /v1/secrets/{name}":       s.deleteSecret,
		"GET /v1/approvals":               s.listApprovals,
		"GET /v1/approvals/{id}":          s.getApproval,
		"POST /v1/approvals/{id}/approve": s.deciding(warren.ApprovalApproved),
		"POST /v1/approvals/{id}/deny":    s.deciding(warren.ApprovalDenied),
		"DELETE /v1/approvals/{id}":       s.deleteApproval,
		"GET /v1/quotas":                  s.listQuotas,
		"GET /v1/quotas/{user}":           s.getQuota,
		"PUT /v1/quotas/{user}":           s.setQuota,
		"DELETE /v1/quotas/{user}":        s.deleteQuota,
		"GET /v1/events":                  s.listEvents,
		"POST /v1/prefetch":               s.prefetch,
		"GET /v1/storage":                 s.storage,
		"GET /v1/usage":                   s.usage,
		"GET /v1/nodes":                   s.listNodes,
		"GET /v1/nodes/{name}":            s.getNode,
		"POST /v1/nodes/{name}/cordon":    s.cordoning(true, false),
		"POST /v1/nodes/{name}/uncordon":  s.cordoning(false, false),
		"POST /v1/nodes/{name}/drain":     s.cordoning(true, true),
		"DELETE /v1/nodes/{name}":         s.removeNode,
		"POST /v1/cluster/tokens":         s.createJoinToken,
		"POST /v1/cluster/backup":         s.backUp,
		"POST " + mcpPath:                 s.serveMCP,
		"GET /v1/whoami": func(w http.ResponseWriter, _ *http.Request, caller control.Caller) error {
			return answer(w, http.StatusOK, map[string]any{"user": caller.User, "role": caller.Role, "no_approve": caller.NoApprove}, nil)
		},
		"GET /v1/version": func(w http.ResponseWriter, _ *http.Request, _ control.Caller) error {
			return answer(w, http.StatusOK, map[string]string{"version": s.Version}, nil)
		},
	}
}

func (s *server) createKey(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req struct {
		User      string      `json:"user"`
		Role      warren.Role `json:"role"`
		NoApprove bool        `json:"no_approve"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	key, err := s.Control.Keys.Create(r.Context(), caller, req.User, req.Role, req.NoApprove)
	w.Header().Set("Cache-Control", "no-store")
	return answer(w, http.StatusCreated, key, err)
}
