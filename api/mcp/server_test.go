package mcp

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// transport stands in for a node.
type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func connect(lifetime context.Context, t *testing.T, node transport, opts *sdk.ClientOptions) *sdk.ClientSession {
	api, err := client.New(client.Config{Endpoint: "http://node.invalid", APIKey: "key", HTTPClient: &http.Client{Transport: node}})
	testenv.Must(t, err)
	near, far := sdk.NewInMemoryTransports()
	served := make(chan struct{})
	go func() {
		defer close(served)
		_ = New("test", slog.New(slog.DiscardHandler)).Serve(far, Caller{API: api, Lifetime: lifetime})
	}()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, opts).Connect(t.Context(), near, nil)
	testenv.Must(t, err)
	t.Cleanup(func() {
		_ = session.Close()
		<-served
	})
	return session
}

// textOf joins a result's blocks of text with a bar.
func textOf(r result) string {
	var parts []string
	for _, block := range r.Content {
		if text, ok := block.(*sdk.TextContent); ok {
			parts = append(parts, text.Text)
		}
	}
	return strings.Join(parts, "|")
}

// Prompts and hosts' permissions name these, so add to them and change none. Before adding one,
// make sure that it can't set a policy, grant a capability, approve, or answer a script's call.
func TestTheToolsAndTheirArgumentsAreThoseReleased(t *testing.T) {
	listed, err := connect(t.Context(), t, nil, nil).ListTools(t.Context(), nil)
	testenv.Must(t, err)
	var got []string
	for _, tool := range listed.Tools {
		var schema struct {
			Properties map[string]struct{ Description string }
			Required   []string
		}
		data, _ := json.Marshal(tool.InputSchema)
		testenv.Must(t, json.Unmarshal(data, &schema))
		line := tool.Name
		for _, name := range slices.Sorted(maps.Keys(schema.Properties)) {
			if line += " " + name; !slices.Contains(schema.Required, name) {
				line += "?"
			}
			if schema.Properties[name].Description == "" {
				t.Errorf("%s of %s has no description", name, tool.Name)
			}
		}
		if tool.Annotations.ReadOnlyHint {
			line += " (reads)"
		} else if *tool.Annotations.DestructiveHint {
			line += " (destroys)"
		}
		got = append(got, line)
	}
	testenv.Equal(t, "tools", got, []string{
		"create_sandbox name? snapshot?",
		"create_service_url expires_in_seconds? port sandbox (destroys)",
		"delete_sandbox sandbox (destroys)",
		"describe_interpreter interpreter offset? (reads)",
		"fork_sandbox count? sandbox",
		"list_sandboxes offset? (reads)",
		"list_snapshots offset? (reads)",
		"pause_sandbox sandbox",
		"read_file encoding? offset? path sandbox (reads)",
		"run_code code language? sandbox timeout_seconds? (destroys)",
		"run_command command sandbox timeout_seconds? (destroys)",
		"run_javascript code interpreter? (destroys)",
		"wait_for_javascript interpreter (reads)",
		"write_file content encoding? path sandbox (destroys)",
	})
}

func TestBadArgumentsAreShortToolErrorsAndReachNoNode(t *testing.T) {
	session := connect(t.Context(), t, func(r *http.Request) (*http.Response, error) {
		t.Errorf("%s was requested", r.URL)
		return nil, http.ErrNotSupported
	}, nil)
	for _, c := range []struct{ tool, args, says string }{
		{"create_sandbox", `{"proxy_config":{}}`, "proxy_config"},
		{"run_javascript", `{"code":"1","capabilities":{"fetch":{}}}`, "capabilities"},
		{"run_command", `null`, "command"},
		{"run_command", `{"sandbox":"a","command":"true","timeout_seconds":0}`, "timeout_seconds"},
		{"fork_sandbox", `{"sandbox":"a","count":33}`, "32"},
		{"read_file", `{"sandbox":"a","path":"b","offset":-1}`, "offset"},
		{"read_file", `{"sandbox":"a","path":"b","encoding":"` + strings.Repeat("x", 1<<20) + `"}`, "base64"},
		{"write_file", `{"sandbox":"a","path":"b","content":"!","encoding":"base64"}`, "nothing was written"},
		{"delete_sandbox", `{"sandbox":".."}`, "not a name"},
	} {
		r, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: c.tool, Arguments: json.RawMessage(c.args)})
		testenv.Must(t, err)
		if text := textOf(r); !r.IsError || len(text) > maxError+100 || !strings.Contains(text, c.says) {
			t.Errorf("%s %.80s: got %d bytes, %.200q", c.tool, c.args, len(text), text)
		}
	}
}

func TestAPanicFailsOnlyItsCall(t *testing.T) {
	session := connect(t.Context(), t, func(*http.Request) (*http.Response, error) { panic("a fault") }, nil)
	_, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: "list_sandboxes"})
	testenv.Fails(t, err, nil, "a fault of its own")
	_, err = session.ListTools(t.Context(), nil)
	testenv.Must(t, err)
}

func TestALongCallReportsProgressAndEndsWithItsCallersLifetime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lifetime, end := context.WithCancelCause(t.Context())
		reports, cause := make(chan float64, 10), make(chan error, 1)
		session := connect(lifetime, t, func(r *http.Request) (*http.Response, error) {
			<-r.Context().Done()
			cause <- context.Cause(r.Context())
			return nil, r.Context().Err()
		}, &sdk.ClientOptions{ProgressNotificationHandler: func(_ context.Context, r *sdk.ProgressNotificationClientRequest) { reports <- r.Params.Progress }})
		time.AfterFunc(25*time.Second, func() { end(warren.ErrUnavailable) })
		_, _ = session.CallTool(t.Context(), &sdk.CallToolParams{Name: "create_sandbox", Meta: sdk.Meta{"progressToken": "t"}})
		testenv.Fails(t, <-cause, warren.ErrUnavailable)
		testenv.Equal(t, "progress", []float64{<-reports, <-reports}, []float64{10, 20})
	})
}
