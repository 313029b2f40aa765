// Package e2b is the dialect of E2B's SDKs. It turns their requests into calls of
// control's services and of guests' agents, and keeps nothing. docs/e2b.md describes it.
//
// It is implementation, and no part of Warren's Go API.
package e2b

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/forward"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/proxy/ingress"
)

// Prefix is where the protocol is served on the API's own host.
const Prefix = "/e2b"

const (
	// stall is how long a client may leave a transfer or a stream standing.
	stall = 5 * time.Minute
	// A guest is asked every beat whether it is there, and has answerWait to say so.
	beat       = 5 * time.Second
	answerWait = time.Minute
)

// Config is what the dialect takes from the API that it is part of.
type Config struct {
	Control *control.Services
	Cluster forward.Cluster
	Relay   *forward.Relay
	Ingress *ingress.Proxy
	// Domain has E2B's host names under it, and may have a port. Empty means localhost.
	Domain string
	// APIHost is the name of the API's public host, if it has one. It keeps all its routes even if it is one of E2B's.
	APIHost string
	// Closing ends when the node is about to.
	Closing context.Context
	// PortPattern stands for the route of all traffic to sandboxes' ports.
	PortPattern string

	// Base returns the URL by which a request's client reaches the API.
	Base func(*http.Request) string
	// Identify gives a request its id, and NoteSandbox ties it to a sandbox in the log.
	Identify    func(http.ResponseWriter, *http.Request)
	NoteSandbox func(w http.ResponseWriter, id string)
	// Count returns an error for a request that is past its user's rate.
	Count func(w http.ResponseWriter, r *http.Request, user string) error
	// WhileAllowed serves a request until check fails.
	WhileAllowed func(w http.ResponseWriter, r *http.Request, check func() error,
		refuse func(http.ResponseWriter, error), serve http.HandlerFunc)
}

// Server answers E2B's requests.
type Server struct {
	Config
	hosts hosts
	// api has the control plane, with and without [Prefix].
	api *http.ServeMux
	// daemon has the routes of [daemonPort], by method and path.
	daemon map[string]guestHandler
	// searches bounds the signed URLs whose sandboxes are being looked for.
	searches *semaphore.Weighted
}

// handler writes nothing if it returns an error.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		refuse(w, err)
	}
}

// operation answers a caller whose key is good.
type operation func(http.ResponseWriter, *http.Request, control.Caller) error

// New returns a Server.
func New(cfg Config) *Server {
	s := &Server{Config: cfg, hosts: newHosts(cfg.Domain), api: http.NewServeMux(), searches: semaphore.NewWeighted(1)}
	s.daemon = s.daemonRoutes()
	routes := s.volumeContentRoutes()
	routes["PUT /uploads/{build}/{hash}"] = s.upload
	groups := []map[string]operation{s.sandboxRoutes(), s.snapshotRoutes(), s.templateRoutes(), s.secretRoutes(), s.volumeRoutes()}
	for _, group := range groups {
		for pattern, op := range group {
			routes[pattern] = s.withKey(op)
		}
	}
	for pattern, h := range routes {
		s.api.Handle(pattern, h)
		s.api.Handle(strings.Replace(pattern, "/", Prefix+"/", 1), h)
	}
	return s
}

// Serve answers a request if it is E2B's, and reports whether it was.
func (s *Server) Serve(w http.ResponseWriter, r *http.Request) bool {
	to, ours := s.hosts.destinationOf(r, s.APIHost)
	if !ours {
		return false
	}
	if !to.isPort() {
		s.Identify(w, r)
	}
	err := forward.Barrier(w, r, s.Cluster, freshness(r, to))
	switch {
	case err != nil:
	case to.inside:
		err = s.serveInside(w, r, to)
	default:
		err = s.serveControl(w, r)
	}
	if err != nil {
		refuse(w, err)
	}
	return true
}

func freshness(r *http.Request, to destination) forward.Freshness {
	switch {
	case to.inside:
		return forward.PreferredBriefly
	case r.Method == http.MethodGet, r.Method == http.MethodHead:
		return forward.Preferred
	}
	return forward.Required
}

func (s *Server) serveControl(w http.ResponseWriter, r *http.Request) error {
	if _, pattern := s.api.Handler(r); pattern == "" {
		return errNoRoute(r)
	}
	s.api.ServeHTTP(w, r)
	return nil
}

// errNoRoute is no 404, which the SDKs would take for a missing sandbox or template.
func errNoRoute(r *http.Request) error {
	return warren.Errorf(warren.ErrUnsupported,
		"Warren doesn't serve E2B's route %s %.200q; docs/e2b.md says what to use", r.Method, r.URL.Path)
}

func (s *Server) withKey(op operation) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		caller, err := s.Control.Keys.Authenticate(strings.TrimSpace(cmp.Or(r.Header.Get("X-Api-Key"), bearerOf(r))))
		if err != nil {
			return err
		}
		return s.as(w, r, caller, op)
	}
}

func bearerOf(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return token
}

// as does an operation for as long as its caller's key is good.
func (s *Server) as(w http.ResponseWriter, r *http.Request, caller control.Caller, op operation) error {
	if err := s.Count(w, r, caller.User); err != nil {
		return tooFast(err)
	}
	// Replies have tokens and addresses.
	w.Header().Set("Cache-Control", "no-store")
	s.guard(w, r, func() error { return s.Control.Keys.Check(caller) }, func(w http.ResponseWriter, r *http.Request) error {
		return op(w, r, caller)
	})
	return nil
}

func (s *Server) guard(w http.ResponseWriter, r *http.Request, check func() error, h handler) {
	s.WhileAllowed(w, r, check, refuse, h.ServeHTTP)
}

// plain is for an operation that takes no query parameters, and doesn't call [decode].
func plain(op operation) operation {
	return func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
		if _, err := reply.Query(r); err != nil {
			return err
		}
		return op(w, r, caller)
	}
}

// decode reads the body of a request that takes no query parameters.
func decode(w http.ResponseWriter, r *http.Request, v any) error {
	if _, err := reply.Query(r); err != nil {
		return err
	}
	return reply.Decode(w, r, v)
}

// answer writes v, unless there is an error to return instead.
func answer(w http.ResponseWriter, status int, v any, err error) error {
	if err == nil {
		reply.JSON(w, status, v)
	}
	return err
}

// done is [answer] with no body.
func done(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// valueOr returns what a field that may be left out stands for.
func valueOr[T any](given *T, usual T) T {
	if given == nil {
		return usual
	}
	return *given
}
