package e2e

import (
	"fmt"
	"testing"

	"github.com/warren-sandbox/warren/client"
)

func TestAModelThatWasGivenSnapshotsUsesNothingOfAStrangers(t *testing.T) {
	t.Parallel()
	agent, stranger := newUser(t, commonNode(t)), newUser(t, commonNode(t))
	open := stranger.create(client.SandboxSpec{MemBytes: 128 << 20, FSCapacityBytes: 64 << 20})
	stranger.cli().ok("share", open.ID, agent.name)
	planted := stranger.capture(open, client.CaptureSpec{Name: "planted", Shared: true})
	defer func() { must(t, stranger.DeleteSnapshot(t.Context(), planted.ID)) }()
	call := func(query, tool, arguments string) string {
		return agent.call("POST", "/mcp"+query, fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, tool, arguments),
			"Content-Type", "application/json", "Accept", "application/json, text/event-stream").body
	}

	write := fmt.Sprintf(`{"sandbox":%q,"path":"/leak","content":"x"}`, open.ID)
	contains(t, call("", "write_file", write), "Wrote 1 bytes")
	contains(t, call("?snapshot=planted", "write_file", write), "belongs to "+stranger.name)
	contains(t, call("?snapshot=planted", "create_sandbox", "{}"), "its id, and not its name")
	contains(t, call("?snapshot=system/default", "create_sandbox", `{"snapshot":"planted"}`), "not one that you were given")
	contains(t, call("?snapshot=system/default", "create_sandbox", `{"name":"own"}`), "own: ready")
	contains(t, call("?snapshot=system/default", "delete_sandbox", `{"sandbox":"own"}`), "Deleted own")
}
