package server

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestOneRequestTooManyIsRefusedAtOnce(t *testing.T) {
	s := startHTTPServer(t.Context(), slog.Default())
	s.setHandler(http.NotFoundHandler())
	ask := func() *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		s.ServeHTTP(w, httptest.NewRequest("GET", "/v1/nodes", nil))
		return w
	}
	s.inFlight.Store(maxInFlight)
	refused := ask()
	testenv.Equal(t, "status", refused.Code, 503)
	testenv.Contains(t, refused.Body.String(), "100000 requests in flight")
	s.inFlight.Add(-1)
	testenv.Equal(t, "once one has ended", ask().Code, 404)
}
