package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/console"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/control"
)

const (
	// relayHeader tells the owner what the client's connection was like, and how many nodes the request has been through.
	relayHeader = "X-Warren-Relay"
	maxHops     = 3
	// staleHeader is on each reply of a node that couldn't make sure that its catalog has every change.
	staleHeader = "X-Warren-Stale"
	// briefSync bounds how long a request into a sandbox waits for that, since it needs no quorum.
	briefSync = time.Second
)

// route is how a request came here.
type route struct {
	secure bool
	hops   int
}

type routeKey struct{}

func routeOf(r *http.Request) route {
	if came, relayed := r.Context().Value(routeKey{}).(route); relayed {
		return came
	}
	return route{secure: r.TLS != nil}
}

func secure(r *http.Request) bool { return routeOf(r).secure }

// arrive has the catalog show every change that the request's client can know of. If it can't,
// it refuses a request for a change, before any work is done for that.
func (s *server) arrive(w http.ResponseWriter, r *http.Request) error {
	if peer.Caller(r.Context()) != "" {
		var came route
		_, _ = fmt.Sscan(r.Header.Get(relayHeader), &came.secure, &came.hops)
		r.Header.Del(relayHeader)
		// In place, since the metrics read the route's pattern from this very request.
		*r = *r.WithContext(context.WithValue(r.Context(), routeKey{}, came))
		_ = s.KeepUp(r, briefSync)
		return nil
	}
	ctx, path, changes := r.Context(), r.URL.Path, r.Method != http.MethodGet && r.Method != http.MethodHead
	switch _, rest, _ := strings.Cut(path, oldPrefix+"/"); {
	// A tool's own requests come through here again, and are refused if they need a quorum.
	case s.ingress.IsSite(r), path == downloadPath, path == mcpPath, control.IsID(rest[:min(len(rest), 36)]):
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, briefSync)
		defer cancel()
		changes = false
	// Without a quorum, a revocation still counts on this node.
	case r.Method == http.MethodDelete && strings.HasPrefix(path, "/v1/keys/"):
		changes = false
	case mayContain(r.Method, rest):
		changes = false
	case path == "/healthz", path == "/readyz", path == "/metrics", strings.HasPrefix(path, console.Path):
		return nil
	}
	if err := s.Control.Sync(ctx); err != nil && changes {
		return err
	} else if err != nil {
		w.Header().Set(staleHeader, "true")
	}
	return nil
}

// mayContain reports whether a request may be a stop or a network cut, which a sandbox's
// own node does without a quorum. route is its path under the prefix.
func mayContain(method, route string) bool {
	parts := strings.Split(route, "/")
	update := method == http.MethodPatch && len(parts) == 2
	stop := method == http.MethodPost && len(parts) == 3 && parts[2] == "stop"
	return parts[0] == "boxes" && (update || stop)
}

// reach has a request served by the node that owns its sandbox. It answers it, unless that is this node.
func (s *server) reach(w http.ResponseWriter, r *http.Request, id string, toStart bool) (here bool) {
	node, err := s.Control.Locate(r.Context(), id, toStart, "")
	if err == nil && node != "" {
		err = s.relay(w, r, node)
		if _, unreached := errors.AsType[peer.Unreached](err); unreached {
			if node, err = s.Control.Locate(r.Context(), id, toStart, node); err == nil && node != "" {
				err = s.relay(w, r, node)
			}
		}
	}
	if err != nil {
		reply.Error(w, err)
	}
	return err == nil && node == ""
}

// relay hands a request to a node, and its answer back. It writes nothing if it returns an error.
func (s *server) relay(w http.ResponseWriter, r *http.Request, node string) (failure error) {
	if routeOf(r).hops >= maxHops {
		return warren.Errorf(warren.ErrUnavailable, "the sandbox is changing hands; try again")
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	if r.Header.Get("Upgrade") != "" {
		// It would never end by itself, and its client reconnects.
		defer context.AfterFunc(s.Closing, cancel)()
	}
	in := r.WithContext(ctx)
	// It may yet be needed for another node.
	in.Body = io.NopCloser(r.Body)
	proxy := &httputil.ReverseProxy{
		Transport: s.Relay, FlushInterval: -1, ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		Rewrite: func(p *httputil.ProxyRequest) {
			to, came := peer.URL(node), routeOf(r)
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = to.Scheme, to.Host, r.URL.RawQuery
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values := r.Header[name]; values != nil {
					p.Out.Header[name] = values
				}
			}
			p.Out.Header.Set(relayHeader, fmt.Sprint(came.secure, came.hops+1))
		},
		ModifyResponse: func(resp *http.Response) error {
			keepID(ctx, w, resp)
			// The owner may answer while it still reads.
			_ = http.NewResponseController(w).EnableFullDuplex()
			if resp.StatusCode == http.StatusRequestEntityTooLarge {
				w.Header().Set("Connection", "close")
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
	}
	proxy.ServeHTTP(w, in)
	switch unreached, ok := errors.AsType[peer.Unreached](failure); {
	case failure == nil:
		return nil
	case ok:
		return unreached
	case errors.Is(context.Cause(r.Context()), context.Canceled):
		return context.Cause(r.Context())
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		return warren.Errorf(warren.ErrUnavailable, "node %s, which owns the sandbox, didn't answer: %v", node, failure)
	}
	return fmt.Errorf("node %s, which owns the sandbox, didn't answer, so the request may or may not have had its effect: %s", node, failure.Error())
}

func (s *server) owned(op sandboxOperation, toStart bool) sandboxOperation {
	return func(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
		if s.reach(w, r, sb.ID, toStart) {
			return op(w, r, caller, sb)
		}
		return nil
	}
}

// onOwner has an operation done by the node that owns its sandbox, and toStart by one that can also start it.
func (s *server) onOwner(op sandboxOperation) sandboxOperation { return s.owned(op, false) }
func (s *server) toStart(op sandboxOperation) sandboxOperation { return s.owned(op, true) }

// visit serves a request that has been let inside a sandbox, until check fails. Each node that it passes through checks.
func (s *server) visit(w http.ResponseWriter, r *http.Request, id string, check func() error, serve http.HandlerFunc) {
	whileAllowed(w, r, check, func(w http.ResponseWriter, r *http.Request) {
		if s.reach(w, r, id, true) {
			ctx, leave := s.Control.Visit(r.Context(), id)
			defer leave()
			serve(w, r.WithContext(ctx))
		}
	})
}

// inside is [server.visit] for a route that takes an API key.
func (s *server) inside(handler http.Handler) http.Handler {
	return s.authenticated(func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
		id, err := s.Control.Enterable(caller, r.PathValue("id"))
		if err == nil {
			noteSandbox(w, id)
			s.visit(w, r, id, func() error { return s.Control.CheckShare(caller, id) }, handler.ServeHTTP)
		}
		return err
	})
}
