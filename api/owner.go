package api

import (
	"net/http"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/console"
	"github.com/warren-sandbox/warren/api/forward"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
)

func newRelay(cfg Config, owners forward.Owners) *forward.Relay {
	return &forward.Relay{Owners: owners, Transport: cfg.Relay, OnResponse: keepID, Closing: cfg.Closing, Log: cfg.Log}
}

// freshness says how up to date the catalog must be for a request.
func (s *server) freshness(r *http.Request) forward.Freshness {
	path := r.URL.Path
	_, rest, _ := strings.Cut(path, oldPrefix+"/")
	switch {
	// A tool's own requests come through here again, and are refused if they need a quorum.
	case s.ingress.IsSite(r), path == downloadPath, path == mcpPath, control.IsID(rest[:min(len(rest), 36)]):
		return forward.PreferredBriefly
	// Without a quorum, a revocation still counts on this node.
	case r.Method == http.MethodDelete && strings.HasPrefix(path, "/v1/keys/"):
		return forward.Preferred
	case mayStopOrCutNetwork(r.Method, rest):
		return forward.Preferred
	case path == "/healthz", path == "/readyz", path == "/metrics", strings.HasPrefix(path, console.Path):
		return forward.Unneeded
	case r.Method == http.MethodGet, r.Method == http.MethodHead:
		return forward.Preferred
	}
	return forward.Required
}

// mayStopOrCutNetwork reports whether a request may be a stop or a network cut, which a sandbox's
// own node does without a quorum. route is its path under the prefix.
func mayStopOrCutNetwork(method, route string) bool {
	parts := strings.Split(route, "/")
	update := method == http.MethodPatch && len(parts) == 2
	stop := method == http.MethodPost && len(parts) == 3 && parts[2] == "stop"
	return parts[0] == "boxes" && (update || stop)
}

func (s *server) owned(op sandboxOperation, toStart bool) sandboxOperation {
	return func(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
		here, err := s.relay.ToOwner(w, r, sb.ID, toStart)
		if err != nil || !here {
			return err
		}
		return op(w, r, caller, sb)
	}
}

// onOwner has an operation done by the node that owns its sandbox, and toStart by one that can also start it.
func (s *server) onOwner(op sandboxOperation) sandboxOperation { return s.owned(op, false) }
func (s *server) toStart(op sandboxOperation) sandboxOperation { return s.owned(op, true) }

// visit serves a request that has been let inside a sandbox, until check fails. Each node that it passes through checks.
func (s *server) visit(w http.ResponseWriter, r *http.Request, id string, check func() error, serve http.HandlerFunc) {
	whileAllowed(w, r, check, reply.Error, func(w http.ResponseWriter, r *http.Request) {
		here, err := s.relay.ToOwner(w, r, id, true)
		if err != nil {
			reply.Error(w, err)
			return
		}
		if here {
			ctx, leave := s.Control.Visits.Begin(r.Context(), id)
			defer leave()
			serve(w, r.WithContext(ctx))
		}
	})
}

// inside is [server.visit] for a route that takes an API key.
func (s *server) inside(handler http.Handler) http.Handler {
	return s.authenticated(func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
		id, err := s.Control.Guests.CheckAccess(caller, r.PathValue("id"))
		if err == nil {
			noteSandbox(w, id)
			s.visit(w, r, id, func() error { return s.Control.Sharing.Check(caller, id) }, handler.ServeHTTP)
		}
		return err
	})
}
