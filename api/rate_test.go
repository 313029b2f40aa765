package api

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAUserPastTheRequestRateIsRefusedAloneAndForNow(t *testing.T) {
	admin := newAdmin(t, "")
	busy, sameUser, other := admin.member("busy"), admin.member("busy"), admin.member("other")
	limited := New(Config{Control: admin.ops, Cluster: admin.cluster, RequestRate: 1, Closing: t.Context(), Log: slog.New(slog.DiscardHandler)})
	other.handler = limited
	create := func(c caller) *httptest.ResponseRecorder {
		req, rec := httptest.NewRequest(http.MethodPost, prefix+"/boxes", strings.NewReader(`{}`)), httptest.NewRecorder()
		req.Header.Set("X-Api-Key", c.key)
		limited.ServeHTTP(rec, req)
		return rec
	}
	testenv.Equal(t, "the first", create(busy).Code, http.StatusCreated)
	made, rec := 1, create(sameUser)
	for ; rec.Code == http.StatusCreated && made < 100; rec = create(sameUser) {
		made++
	}
	testenv.Equal(t, "the refusal", []any{rec.Code, rec.Header().Get("Retry-After"), rec.Header().Get("X-Should-Retry")}, []any{429, "1", ""})
	testenv.Contains(t, rec.Body.String(), "RateLimited", "1 requests a second", "--request-rate")
	testenv.Equal(t, "sandboxes", len(busy.expect(200, "GET boxes", "")["items"].([]any)), made)
	other.expect(200, "GET boxes", "")
	other.expect(200, "GET /healthz", "")
	testenv.Eventually(t, "it is let in again", func() bool { return create(busy).Code == http.StatusCreated })
}

func TestTheGoClientWaitsOutTheRateAndNotAQuota(t *testing.T) {
	admin := newAdmin(t, "")
	ci := admin.member("ci")
	admin.expect(200, "PUT /v1/quotas/ci", `{"sandboxes":2}`)
	server := httptest.NewServer(New(Config{Control: admin.ops, Cluster: admin.cluster, RequestRate: 1, Closing: t.Context(), Log: slog.New(slog.DiscardHandler)}))
	defer server.Close()
	c, err := client.New(client.Config{Endpoint: server.URL, APIKey: ci.key})
	testenv.Must(t, err)
	for _, name := range []string{"a", "b"} {
		sb, err := c.CreateSandbox(t.Context(), client.SandboxSpec{Name: name})
		testenv.Must(t, err)
		testenv.Equal(t, "the name in the request's body", sb.Name, name)
	}
	_, err = c.CreateSandbox(t.Context(), client.SandboxSpec{})
	testenv.Fails(t, err, warren.ErrOverQuota, "sandbox count of 2")
}
