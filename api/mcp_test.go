package api

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/warren-sandbox/warren/internal/testenv"
)

const listTools = `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`

// post sends a message of MCP. headers are names and values in turn.
func (c caller) post(url, message string, headers ...string) *httptest.ResponseRecorder {
	req, rec := httptest.NewRequestWithContext(c.t.Context(), http.MethodPost, url, strings.NewReader(message)), httptest.NewRecorder()
	req.Header = http.Header{"Authorization": {"Bearer " + c.key}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	c.handler.ServeHTTP(rec, req)
	return rec
}

// tool calls one with no message before it, as a node behind a load balancer may be asked to.
func (c caller) tool(url, name, args string, says ...string) string {
	c.t.Helper()
	rec := c.post(url, fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, name, args))
	testenv.Equal(c.t, "status and session", fmt.Sprint(rec.Code, rec.Header()["Mcp-Session-Id"]), "200 []")
	testenv.Contains(c.t, rec.Body.String(), says...)
	return rec.Body.String()
}

const toolError = `"isError":true`

func TestMCPRefusesABadRequestWithItsCause(t *testing.T) {
	c := newAdmin(t, "")
	for _, r := range []struct {
		url, message string
		headers      []string
		status       int
		says         string
	}{
		{"/mcp", listTools, nil, 200, "run_command"},
		{"/mcp", listTools, []string{"Authorization", "", "X-Api-Key", c.key}, 200, "run_command"},
		{"/mcp", listTools, []string{"Authorization", ""}, 401, "key"},
		{"/mcp", listTools, []string{"Authorization", "Bearer wrn_other"}, 401, "unknown or revoked"},
		{"/mcp", listTools, []string{"Origin", "https://other.example"}, 403, "another origin"},
		{"/mcp", " [" + listTools + "]", nil, 422, "one JSON-RPC message"},
		{"/mcp", listTools + strings.Repeat(" ", 4<<20), nil, 413, "over 4 MiB"},
		{"/mcp?snapshots=a", listTools, nil, 422, "takes snapshot"},
		{"/mcp?snapshot=", listTools, nil, 422, "snapshot is empty"},
	} {
		rec := c.post(r.url, r.message, r.headers...)
		testenv.Equal(t, r.says, rec.Code, r.status)
		testenv.Contains(t, rec.Body.String(), r.says)
	}
	c.expect(405, "GET /mcp", "", "POST")
}

func TestMCPToolsActAsTheirCaller(t *testing.T) {
	admin := newAdmin(t, "")
	a, b := admin.member("a"), admin.member("b")
	a.tool("/mcp", "create_sandbox", `{"name":"mine"}`, "mine: ready")
	id := a.expect(200, "GET boxes/mine", "", `"created_by":"a"`)["id"].(string)
	a.tool("/mcp", "create_sandbox", `{"name":"mine"}`, toolError, "mine")
	b.tool("/mcp", "list_sandboxes", `null`, "There are no sandboxes")
	b.tool("/mcp", "delete_sandbox", `{"sandbox":"`+id+`"}`, toolError, "no sandbox")
	b.tool("/mcp", "run_command", `{"sandbox":"`+id+`","command":"true"}`, toolError, "no sandbox")
	a.tool("https://warren.example:8443/mcp", "create_service_url", `{"sandbox":"mine","port":80}`, "https://warren.example:8443/v1/services/"+id)

	a.expect(200, "PATCH boxes/mine", `{"run_config":{"env_vars":{"TOKEN":"hidden"}},"proxy_config":{"approvals":true}}`)
	if listed := a.tool("/mcp", "list_sandboxes", `{}`, id, "approval"); strings.Contains(listed, "hidden") {
		t.Errorf("the list shows a variable: %s", listed)
	}
	a.tool("/mcp", "delete_sandbox", `{"sandbox":"mine"}`, "Deleted")
	a.expect(404, "GET boxes/mine", "")
}

func TestMCPCreatesOnlyFromTheSnapshotsInItsURL(t *testing.T) {
	c := newAdmin(t, "")
	app := c.build(`{"name":"app","docker_image":"example.com/app","description":"The app"}`)
	c.build(`{"name":"bad","docker_image":"example.com/broken"}`)
	if all := c.tool("/mcp", "list_snapshots", `{}`, "app:latest", app, "The app", "system/default", "the default"); strings.Contains(all, "bad:") {
		t.Errorf("the list has a snapshot that failed: %s", all)
	}
	const url = "/mcp?snapshot=app&snapshot=gone"
	if given := c.tool(url, "list_snapshots", `{}`, "app, the default", "gone can't be used"); strings.Contains(given, "system/default") {
		t.Errorf("the list has a snapshot that wasn't given: %s", given)
	}
	c.tool(url, "create_sandbox", `{"snapshot":"system/default"}`, toolError, "use app or gone")
	c.tool(url, "create_sandbox", `{"name":"a"}`, "a: ready")
	c.expect(200, "GET boxes/a", "", app)
}

// The Go client speaks a newer protocol than the TypeScript one of the end-to-end test.
func TestMCPServesTheNewestProtocolBehindALocalProxy(t *testing.T) {
	c := newAdmin(t, "")
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Host = "warren.example"
		r.Header.Set("X-Api-Key", c.key)
		c.handler.ServeHTTP(w, r)
	}))
	defer proxy.Close()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), &sdk.StreamableClientTransport{Endpoint: proxy.URL + "/mcp"}, nil)
	testenv.Must(t, err)
	defer session.Close()
	testenv.Equal(t, "protocol", session.InitializeResult().ProtocolVersion, sdk.SupportedProtocolVersions()[0])
	_, err = session.CallTool(t.Context(), &sdk.CallToolParams{Name: "create_sandbox", Arguments: map[string]string{"name": "a"}})
	testenv.Must(t, err)
	c.expect(200, "GET boxes/a", "")
}
