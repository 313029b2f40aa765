package e2b

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/guest/jupyter"
	"github.com/warren-sandbox/warren/proxy/ingress"
)

// visit is a request that has been let inside a sandbox, on that sandbox's node.
type visit struct {
	control.Inside
	// checkAwake says why the sandbox no longer runs, if it doesn't.
	checkAwake func() error
}

// guestHandler answers a visit. It writes nothing if it returns an error.
type guestHandler func(http.ResponseWriter, *http.Request, visit) error

func (s *Server) daemonRoutes() map[string]guestHandler {
	routes := map[string]guestHandler{"GET /health": health, "GET /files": download, "HEAD /files": download, "POST /files": uploadFiles}
	for _, group := range []map[string]guestHandler{s.processRoutes(), s.filesystemRoutes()} {
		maps.Copy(routes, group)
	}
	return routes
}

func health(w http.ResponseWriter, _ *http.Request, _ visit) error { return done(w, nil) }

// serveInside answers a request for a sandbox's daemon, its kernels or one of its ports.
func (s *Server) serveInside(w http.ResponseWriter, r *http.Request, to destination) error {
	route := r.Method + " " + strings.TrimPrefix(r.URL.Path, to.prefix)
	admitted, err := s.admit(w, r, to, route)
	if err != nil {
		return err
	}
	s.NoteSandbox(w, admitted.SandboxID)
	var serve handler
	switch {
	case to.isPort():
		r.Pattern = s.PortPattern
		serve = s.forwarding(to, admitted)
	case to.port == jupyter.Port:
		r.Pattern = "e2b kernels"
		serve = s.entering(admitted, kernelHandler(route))
	case s.daemon[route] != nil:
		r.Pattern = "e2b " + route
		serve = s.entering(admitted, s.daemon[route])
	default:
		return errNoRoute(r)
	}
	if !to.isPort() {
		if err := s.Count(w, r, admitted.User); err != nil {
			return tooFast(err)
		}
	}
	if err := s.Control.Addresses.CheckAwake(admitted.SandboxID); err != nil {
		return errNotRunning(err)
	}
	// Each node that it passes through checks.
	s.guard(w, r, admitted.Check, func(w http.ResponseWriter, r *http.Request) error {
		here, err := s.Relay.ToOwner(w, r, admitted.SandboxID, true)
		if err != nil || !here {
			return goneIfMissing(err)
		}
		ctx, leave := s.Control.Visits.Begin(r.Context(), admitted.SandboxID)
		defer leave()
		return serve(w, r.WithContext(ctx))
	})
	return nil
}

// goneIfMissing keeps a sandbox that has gone from being taken for a file that has.
func goneIfMissing(err error) error {
	if errors.Is(err, warren.ErrNotFound) {
		return errNotRunning(err)
	}
	return err
}

// admit returns what a request may do, if that is enough for its route.
func (s *Server) admit(w http.ResponseWriter, r *http.Request, to destination, route string) (control.Admission, error) {
	if to.port == 0 {
		return control.Admission{}, warren.Invalidf("", "the port must be from 1 to 65535")
	}
	if to.port == daemonPort && strings.HasSuffix(route, " /files") && r.URL.Query().Has("signature") {
		return s.admitSigned(w, r, to)
	}
	offered := control.Tokens{Access: r.Header.Get(accessHeader), Traffic: r.Header.Get(trafficHeader)}
	admitted, err := s.Control.Addresses.Admit(to.sandbox, offered)
	if err != nil {
		return admitted, errNoSandbox(to.sandbox)
	}
	// Whoever is given a public port's address must not be able to run code by it. The SDKs' calls about contexts have only a traffic token.
	needed := control.AccessRight
	if to.isPort() {
		needed = control.PublicRight
	} else if to.port == jupyter.Port && isAboutContexts.MatchString(route) {
		needed = control.TrafficRight
	}
	switch {
	case admitted.Right >= needed:
		return admitted, nil
	case needed == control.AccessRight:
		return admitted, fail(http.StatusUnauthorized,
			"this needs the sandbox's access token, in %s; connect to the sandbox to get one", accessHeader)
	}
	return admitted, fail(http.StatusForbidden, "this needs the sandbox's traffic access token, in %s", trafficHeader)
}

// entering runs h while the sandbox is awake, and ends the request's context if the guest stops answering.
func (s *Server) entering(admitted control.Admission, h guestHandler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		in, err := s.Control.Addresses.Enter(r.Context(), admitted)
		if err != nil {
			return goneIfMissing(err)
		}
		defer in.Release()
		ctx, cancel := context.WithCancelCause(r.Context())
		var watcher sync.WaitGroup
		defer watcher.Wait()
		defer cancel(nil)
		watcher.Go(func() { cancel(in.Guest.AwaitSilence(ctx, beat, answerWait)) })

		own := map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": admitted.Address, "E2B_TEMPLATE_ID": templateOf(in.SnapshotName)}
		in.Run = warren.RunConfig{EnvVars: own}.With(in.Run)
		v := visit{Inside: in, checkAwake: func() error { return s.Control.Addresses.CheckAwake(admitted.SandboxID) }}
		err = h(w, r.WithContext(ctx), v)
		if !errors.Is(err, warren.ErrUnavailable) {
			return err
		}
		if asleep := v.checkAwake(); asleep != nil {
			return errNotRunning(asleep)
		}
		// It may have had its effect, so it must not be sent again.
		return fail(http.StatusBadGateway, "%v", err)
	}
}

// forwarding passes a request on to one of the guest's own servers.
func (s *Server) forwarding(to destination, admitted control.Admission) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		public := admitted.Right == control.PublicRight
		pass := ingress.Pass{
			KeepHost: true, Public: public && to.ownHost,
			Host:   strings.ReplaceAll(admitted.Ports.Host, "${PORT}", strconv.Itoa(int(to.port))),
			Dial:   func(ctx context.Context) (net.Conn, error) { return s.Control.Addresses.Dial(ctx, admitted, to.port) },
			Refuse: func(w http.ResponseWriter, err error) { refuse(w, goneIfMissing(err)) },
		}
		// With neither token good, a header of that name is the server's own business.
		if traffic := r.Header.Get(trafficHeader); !public && traffic != "" {
			pass.Secrets = append(pass.Secrets, traffic)
		}
		if admitted.Right == control.AccessRight {
			pass.Secrets = append(pass.Secrets, r.Header.Get(accessHeader))
		}
		s.Ingress.Forward(w, r, ingress.Site{Sandbox: admitted.SandboxID, Port: to.port}, pass, to.prefix)
		return nil
	}
}
