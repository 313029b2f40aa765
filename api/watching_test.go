package api

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/sandbox"
)

// get makes a request with the caller's key. headers are names and values in turn.
func (c caller) get(url string, headers ...string) *httptest.ResponseRecorder {
	req, rec := httptest.NewRequest(http.MethodGet, url, nil), httptest.NewRecorder()
	req.Header.Set("X-Api-Key", c.key)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	c.handler.ServeHTTP(rec, req)
	return rec
}

func TestUsageShowsOnlyWhatTheCallerMaySee(t *testing.T) {
	admin := newAdmin(t, "")
	a, b := admin.member("a"), admin.member("b")
	a.expect(201, "POST boxes", `{"name":"lent"}`)
	a.expect(201, "POST boxes", `{"name":"private"}`)
	a.expect(204, "PUT boxes/lent/users/b", "")
	names := func(c caller, query string) (found []string) {
		for _, item := range c.expect(200, "GET /v1/usage"+query, "", `"missing_nodes":[]`)["items"].([]any) {
			found = append(found, item.(map[string]any)["name"].(string))
		}
		return found
	}
	testenv.Equal(t, "the creator's", names(a, ""), []string{"lent", "private"})
	testenv.Equal(t, "another member's", names(b, ""), []string{"lent"})
	testenv.Equal(t, "an admin's own", names(admin, ""), nil)
	testenv.Equal(t, "everyone's", names(admin, "?all=true"), []string{"lent", "private"})
	b.expect(403, "GET /v1/usage?all=true", "")
	b.expect(422, "GET /v1/usage?user=a", "", "unknown query parameter")
	caller{t: t, handler: admin.handler}.expect(401, "GET /v1/usage", "")
}

func TestMetricsCountStartsAndApprovalsAndNameNobody(t *testing.T) {
	c := newAdmin(t, "").member("some-user")
	id := c.expect(201, "POST boxes", `{"name":"some-box"}`)["id"].(string)
	testenv.Must(t, c.catalog.CreateApproval(t.Context(), catalog.Approval{Approval: warren.Approval{ID: "a", SandboxID: id, Status: warren.ApprovalPending}}))
	for _, event := range []sandbox.Event{sandbox.Stop{}, sandbox.Start{}, sandbox.StartFailed{}} {
		_, err := c.catalog.ApplyToSandbox(t.Context(), id, event)
		testenv.Must(t, err)
	}
	exported := c.get("/metrics").Body.String()
	testenv.Contains(t, exported, "warren_sandbox_start_duration_seconds_count 1\n", "warren_sandbox_start_failures_total 1\n", "warren_approvals_pending 1\n", "warren_quorum 1\n")
	if strings.Contains(exported, "some-") || strings.Contains(exported, id) {
		t.Errorf("the metrics name a user or a sandbox:\n%s", exported)
	}
}

func TestEveryMetricThatTheAlertsAndTheManualNameIsExported(t *testing.T) {
	c := newAdmin(t, "")
	c.get("/healthz")
	exported := c.get("/metrics").Body.String()
	for _, path := range []string{"../systemd/alerts.yaml", "../docs/watching.md"} {
		text, err := os.ReadFile(path)
		testenv.Must(t, err)
		names := regexp.MustCompile(`warren_\w+`).FindAllString(string(text), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, name := range names {
			if !regexp.MustCompile(`(?m)^(# TYPE )?` + name + `[ {]`).MatchString(exported) {
				t.Errorf("%s names %s, which is not exported", path, name)
			}
		}
	}
}

func TestARequestsIDIsInItsReplyAndItsLogAndNoSecretIs(t *testing.T) {
	c := newAdmin(t, "")
	var log strings.Builder
	c.handler = New(Config{Control: c.ops, Cluster: c.cluster, Closing: t.Context(), Log: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	id := c.expect(201, "POST boxes", `{"name":"a"}`)["id"].(string)
	testenv.Equal(t, "the client's", c.get(prefix+"/boxes/a", requestIDHeader, "trace-1").Header().Get(requestIDHeader), "trace-1")
	testenv.Contains(t, log.String(), `route="POST /v2/sandboxes/boxes" status=201`, "user=admin sandbox="+id+" request_id=trace-1\n")

	seen := map[string]bool{"": true}
	for _, given := range []string{"", "", "a b", "a\x1b[2J", strings.Repeat("a", 129)} {
		made := c.get("/v1/download?token=hidden", requestIDHeader, given).Header().Get(requestIDHeader)
		if seen[made] || made == given {
			t.Errorf("for %q the id is %q", given, made)
		}
		seen[made] = true
		testenv.Contains(t, log.String(), "request_id="+made)
	}
	c.get("/hidden")
	if strings.Contains(log.String(), "hidden") || strings.Contains(log.String(), strings.TrimSpace(c.key)) {
		t.Errorf("the log has a secret:\n%s", &log)
	}

	c.post(mcpPath, `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"list_sandboxes","arguments":{}}}`, requestIDHeader, "trace-2")
	if !regexp.MustCompile(`route="GET /v2/sandboxes/boxes" .* request_id=trace-2\n`).MatchString(log.String()) {
		t.Errorf("a tool's own request lacks the id of its call:\n%s", &log)
	}

	log.Reset()
	service := c.get("http://" + id + "--80.localhost/")
	testenv.Equal(t, "a service's status, id and log", []any{service.Code, service.Header().Get(requestIDHeader), log.String()}, []any{401, "", ""})
}

func TestAFaultIsLoggedUnderItsRequestsID(t *testing.T) {
	var log strings.Builder
	s := &server{Config: Config{Log: slog.New(withRequestIDs{slog.NewTextHandler(&log, nil)})}, metrics: newMetrics(t.Context(), newAdmin(t, "").ops)}
	caller{handler: s.observe(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		identify(w, r)
		reply.Error(w, errors.New("broken"))
	}))}.get("/", requestIDHeader, "trace-1")
	testenv.Contains(t, log.String(), "error=broken request_id=trace-1\n")
	testenv.Equal(t, "lines at the usual level", strings.Count(log.String(), "\n"), 1)
}

func TestARelayedRequestKeepsItsID(t *testing.T) {
	owner := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		identify(w, r)
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, requestID(r.Context()))
	}))
	defer owner.Close()
	s := &server{Config: Config{Relay: toOwner{owner}, Log: slog.New(slog.DiscardHandler)}}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		identify(w, r)
		testenv.Equal(t, "the relay's error", newRelay(s.Config, nil).ToNode(w, r, "owner"), nil)
	}))
	defer front.Close()
	for _, expect := range []string{"", "100-continue"} {
		req, err := http.NewRequest(http.MethodPost, front.URL, strings.NewReader("body"))
		testenv.Must(t, err)
		req.Header.Set("Expect", expect)
		resp, err := front.Client().Do(req)
		testenv.Must(t, err)
		owners, err := io.ReadAll(resp.Body)
		testenv.Must(t, errors.Join(err, resp.Body.Close()))
		testenv.Equal(t, "ids with Expect: "+expect, resp.Header.Values(requestIDHeader), []string{string(owners)})
	}
}
