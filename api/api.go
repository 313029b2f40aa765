// Package api serves Warren over HTTP: the LangSmith Sandboxes protocol, and
// Warren's additions to it. openapi.yaml describes every route.
//
// It is implementation, and no part of Warren's Go API.
package api

import (
	"cmp"
	"context"
	_ "embed"
	"log/slog"
	"net/http"
	"strings"

	"golang.org/x/time/rate"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/console"
	"github.com/warren-sandbox/warren/api/dataplane"
	"github.com/warren-sandbox/warren/api/e2b"
	"github.com/warren-sandbox/warren/api/forward"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/api/mcp"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/proxy/ingress"
)

// Older clients use the first prefix, and newer ones the second.
const (
	oldPrefix = "/v2/sandboxes"
	prefix    = "/api/v2/sandboxes"
)

//go:embed openapi.yaml
var description []byte

// Config is what the API serves.
type Config struct {
	Control *control.Services
	Cluster forward.Cluster
	// Relay carries requests to the nodes that own their sandboxes.
	Relay http.RoundTripper
	// Ingress, unless it is nil, serves service URLs in place of Control's.
	Ingress ingress.Gate
	// PublicURL is the base of every URL returned. Empty means the request's own.
	PublicURL string
	// ServiceDomain has a host under it for each port with a service URL. Empty means localhost.
	ServiceDomain string
	Version       string
	// RequestRate bounds each user's requests in a second, unless it is zero.
	RequestRate int
	// TerminalDir has xterm.js for the console, if the node has that.
	TerminalDir string
	// Closing ends when the node is about to, which tells streams' clients to reconnect.
	Closing context.Context
	Log     *slog.Logger
}

// server is the LangSmith dialect: it turns requests into calls of Control's services.
type server struct {
	Config
	metrics *metrics
	rates   userRates
	relay   *forward.Relay
	ingress *ingress.Proxy
	mcp     *mcp.Server
	e2b     *e2b.Server
	// handler serves every route.
	handler http.Handler
	// A sandbox's id stands where a collection's name does, so one mux can't hold both.
	control, data *http.ServeMux
}

// operation answers a caller whose key is good. It writes nothing if it returns an error.
type operation func(w http.ResponseWriter, r *http.Request, caller control.Caller) error

// New returns the handler of every route.
func New(cfg Config) http.Handler {
	cfg.PublicURL = strings.TrimRight(cfg.PublicURL, "/")
	cfg.Log = slog.New(withRequestIDs{cfg.Log.Handler()})
	s := &server{Config: cfg, metrics: newMetrics(cfg.Closing, cfg.Control), control: http.NewServeMux(), data: http.NewServeMux()}
	s.rates = userRates{perSecond: cfg.RequestRate, limiters: map[string]*rate.Limiter{}}
	s.relay = newRelay(cfg, cfg.Control.Owners)
	s.ingress = s.newIngress()
	s.e2b = s.newE2B()
	s.mcp = mcp.New(cfg.Version, cfg.Log)
	for pattern, handler := range s.openRoutes() {
		s.control.Handle(pattern, handler)
	}
	for _, routes := range []map[string]operation{s.ownRoutes(), s.interpreterRoutes()} {
		for pattern, op := range routes {
			s.control.Handle(pattern, s.authenticated(op))
		}
	}
	for _, base := range []string{oldPrefix, prefix} {
		mount := func(mux *http.ServeMux, pattern string, handler http.Handler) {
			mux.Handle(strings.Replace(pattern, "/", base+"/", 1), handler)
		}
		collections := []map[string]operation{s.sandboxRoutes(), s.snapshotRoutes(), s.volumeRoutes(), s.registryRoutes(), s.refusedRoutes()}
		for _, routes := range collections {
			for pattern, op := range routes {
				mount(s.control, pattern, s.authenticated(op))
			}
		}
		for pattern, handler := range s.dataRoutes() {
			mount(s.data, strings.Replace(pattern, "/", "/{id}/", 1), s.inside(handler))
		}
		for pattern, op := range s.refusedDataRoutes() {
			mount(s.data, pattern, s.authenticated(op))
		}
	}
	s.handler = s.linger(s.observe(http.HandlerFunc(s.route)))
	return s.handler
}

func (s *server) route(w http.ResponseWriter, r *http.Request) {
	if !s.ingress.IsOwnHost(r) && s.e2b.Serve(w, r) {
		return
	}
	err := forward.Barrier(w, r, s.Cluster, s.freshness(r))
	if err == nil && s.ingress.Serve(w, r) {
		r.Pattern = servicePattern
		return
	}
	identify(w, r)
	if err != nil {
		reply.Error(w, err)
		return
	}
	mux := s.control
	if _, rest, ok := strings.Cut(r.URL.Path, oldPrefix+"/"); ok {
		if first, _, _ := strings.Cut(rest, "/"); control.IsID(first) {
			mux = s.data
		}
	}
	if _, pattern := mux.Handler(r); pattern != "" {
		mux.ServeHTTP(w, r)
		return
	}
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		if _, pattern := mux.Handler(&http.Request{Method: method, URL: r.URL}); pattern != "" {
			allowed = append(allowed, method)
		}
	}
	if allowed == nil {
		reply.Error(w, warren.Errorf(warren.ErrNotFound, "Warren has no route %.200q; /openapi.yaml lists those that it has", r.URL.Path))
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	reply.Typed(w, http.StatusMethodNotAllowed, "MethodNotAllowed", "this route takes "+strings.Join(allowed, " or "))
}

// base returns the URL by which a request's client reaches the node.
func (s *server) base(r *http.Request) string {
	if forward.Secure(r) {
		return cmp.Or(s.PublicURL, "https://"+r.Host)
	}
	return cmp.Or(s.PublicURL, "http://"+r.Host)
}

func keyOf(r *http.Request) string {
	key := r.Header.Get("X-Api-Key")
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); key == "" && strings.EqualFold(scheme, "Bearer") {
		key = token
	}
	if key == "" {
		key = dataplane.OfferedKey(r)
	}
	return strings.TrimSpace(key)
}

func (s *server) caller(r *http.Request) (control.Caller, error) {
	return s.Control.Keys.Authenticate(keyOf(r))
}

func (s *server) authenticated(op operation) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := s.caller(r)
		if err != nil {
			reply.Error(w, err)
			return
		}
		noteUser(w, caller.User)
		if !s.rates.admit(w, r, caller.User) {
			return
		}
		checkKey := func() error { return s.Control.Keys.Check(caller) }
		whileAllowed(w, r, checkKey, reply.Error, func(w http.ResponseWriter, r *http.Request) {
			if err := op(w, r, caller); err != nil {
				reply.Error(w, err)
			}
		})
	})
}

func (s *server) dataRoutes() map[string]http.Handler {
	return dataplane.Routes(func(r *http.Request) (t dataplane.Target, err error) {
		caller, err := s.caller(r)
		if err == nil {
			t.Guest, t.Run, t.Release, err = s.Control.Guests.Use(r.Context(), caller, r.PathValue("id"))
		}
		t.Allowed = func() bool {
			return s.Control.Keys.Check(caller) == nil && s.Control.Sharing.Check(caller, r.PathValue("id")) == nil
		}
		return t, err
	}, s.Closing, s.Log)
}

// openRoutes need no key.
func (s *server) openRoutes() map[string]http.Handler {
	healthy := func(check func(context.Context) error) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if err := check(r.Context()); err != nil {
				reply.Error(w, err)
				return
			}
			reply.JSON(w, http.StatusOK, map[string]string{"status": "ok"})
		}
	}
	return map[string]http.Handler{
		"GET /healthz":                 healthy(func(context.Context) error { return nil }),
		"GET /readyz":                  healthy(s.checkReady),
		"GET " + downloadPath:          s.linkedDownloads(),
		"GET /.well-known/jwks.json":   http.HandlerFunc(s.publicKeys),
		"GET " + prefix + "/jwks.json": http.HandlerFunc(s.publicKeys),
		console.Pattern:                console.Handler(s.TerminalDir),
		"GET /metrics":                 s.metrics.handler,
		"GET /openapi.yaml": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/yaml")
			_, _ = w.Write(description)
		}),
	}
}

// checkReady returns nil if the node can create sandboxes, and has a quorum.
func (s *server) checkReady(ctx context.Context) error {
	if err := s.Control.Readiness.Check(); err != nil {
		return err
	}
	return s.Cluster.Sync(ctx)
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

// decode reads the body of a request that takes no query parameters.
func decode(w http.ResponseWriter, r *http.Request, v any) error {
	if _, err := reply.Query(r); err != nil {
		return err
	}
	return reply.Decode(w, r, v)
}
