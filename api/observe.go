package api

import (
	"cmp"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// servicePattern stands for the route of all traffic to service URLs.
const servicePattern = "service"

// observe counts and logs each request. The log has its route and never its URL, which can hold a token.
func (s *server) observe(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began, rec := time.Now(), &recorder{ResponseWriter: w}
		next.ServeHTTP(rec, r)
		took := time.Since(began)
		route := cmp.Or(strings.Replace(r.Pattern, prefix, oldPrefix, 1), "none")
		status := cmp.Or(rec.status, http.StatusOK)
		s.metrics.requests.WithLabelValues(route, strconv.Itoa(status)).Observe(took.Seconds())
		if rec.fault != nil {
			s.Log.ErrorContext(r.Context(), "a request failed", "route", route, "error", rec.fault)
		}
		if route != servicePattern && s.Log.Enabled(r.Context(), slog.LevelDebug) {
			s.Log.DebugContext(r.Context(),
				"request", "route", route, "status", status, "seconds", took.Seconds(), "user", rec.user, "sandbox", rec.sandbox)
		}
	})
}

type recorder struct {
	http.ResponseWriter
	status int
	fault  error
	// user and sandbox are empty until the request is known to have them.
	user, sandbox string
}

func (r *recorder) WriteHeader(status int) {
	r.status = status
	r.ResponseWriter.WriteHeader(status)
}

func (r *recorder) RecordFault(err error)       { r.fault = err }
func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// recorderOf is nil for a request that isn't observed.
func recorderOf(w http.ResponseWriter) *recorder {
	switch w := w.(type) {
	case *recorder:
		return w
	case interface{ Unwrap() http.ResponseWriter }:
		return recorderOf(w.Unwrap())
	}
	return nil
}

func noteUser(w http.ResponseWriter, user string) {
	if rec := recorderOf(w); rec != nil {
		rec.user = user
	}
}

// noteSandbox ties a request's line in the log to those that its sandbox writes.
func noteSandbox(w http.ResponseWriter, id string) {
	if rec := recorderOf(w); rec != nil {
		rec.sandbox = id
	}
}
