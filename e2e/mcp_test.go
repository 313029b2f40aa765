package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestMCPWithTheTypeScriptClient(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	source, err := os.ReadFile("sdk/mcp.test.js")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "test.mjs"), source, 0o644))
	must(t, os.Symlink(filepath.Join(testenv.SDK(t), "js/node_modules"), filepath.Join(dir, "node_modules")))

	for _, transport := range []string{"stdio", "http"} {
		t.Run(transport, func(t *testing.T) {
			// This key could approve, so it is the tools that must not.
			u := newUser(t, commonNode(t))
			u.interpreter(warren.InterpreterSpec{Name: "guarded", Tools: []warren.Tool{{Name: "publish", NeedsApproval: true}}})
			env := []string{"TEST_TRANSPORT=" + transport, "TEST_WARREN=" + filepath.Join(testenv.Bin(t), "warren")}
			if output := runSDKAs(u, env, "node", filepath.Join(dir, "test.mjs")); !regexp.MustCompile(`pass [1-9]`).MatchString(output) {
				t.Error("no test ran")
			}
			sandboxes, err := u.Sandboxes(t.Context(), client.Filter{})
			must(t, err)
			interpreters, err := u.Interpreters(t.Context(), client.Filter{})
			must(t, err)
			testenv.Equal(t, "sandboxes left", len(sandboxes), 0)
			testenv.Equal(t, "interpreters left, which are those with names", len(interpreters), 2)
		})
	}
}

// tool calls one of MCP's over HTTP, and returns the reply's events.
func (u *user) tool(name string, args map[string]any) string {
	u.t.Helper()
	message, err := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": map[string]any{"name": name, "arguments": args}})
	must(u.t, err)
	return u.call("POST", "/mcp", string(message), "Content-Type", "application/json", "Accept", "application/json, text/event-stream").body
}

// useToolsOn needs a user of a node that doesn't own the sandbox, and deletes that.
func (u *user) useToolsOn(sb warren.Sandbox) {
	contains(u.t, u.tool("write_file", map[string]any{"sandbox": sb.Name, "path": "/srv/a", "content": "near and far"}), "Wrote 12 bytes")
	contains(u.t, u.tool("run_command", map[string]any{"sandbox": sb.Name, "command": "cat /srv/a"}), "Exit code 0", "near and far")
	contains(u.t, u.tool("read_file", map[string]any{"sandbox": sb.Name, "path": "/srv/a", "offset": 9}), `"text":"far"`)
	contains(u.t, u.tool("create_service_url", map[string]any{"sandbox": sb.Name, "port": 80}), u.node.Endpoint+"/v1/services/")
	contains(u.t, u.tool("delete_sandbox", map[string]any{"sandbox": sb.Name}), "Deleted")
}
