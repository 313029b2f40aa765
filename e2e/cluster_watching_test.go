package e2e

import (
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/coder/websocket"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestClusterIsWatchedThroughAnyNode(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--log-format", "json", "--log-level", "debug")
	a, b := f.add("a"), f.add("b")
	f.settle()
	u := newUser(t, a.Node)
	far := u.create(client.SandboxSpec{Node: "b"})
	if got := u.usage(); got.Node != "b" || got.MemUsedBytes == 0 {
		t.Errorf("through another node, the usage is %+v", got)
	}

	ids := u.call("POST", prefix+"/"+far.ID+"/execute", `{"argv":["true"]}`).header.Values("X-Request-Id")
	testenv.Equal(t, "ids of a relayed reply", len(ids), 1)
	for _, m := range []*member{a, b} {
		testenv.Eventually(t, "node "+m.name+" has logged the request", func() bool {
			return strings.Contains(m.Log(), `"sandbox":"`+far.ID+`","request_id":"`+ids[0]+`"`)
		})
		for line := range strings.Lines(m.Log()) {
			if decode[map[string]any](t, line)["msg"] == nil || strings.Contains(line, "wrn_") {
				t.Errorf("node %s logged %s", m.name, line)
			}
		}
	}

	// As the console's terminal does.
	conn, _, err := websocket.Dial(t.Context(), far.DataplaneURL+"/execute/ws", &websocket.DialOptions{ //nolint:bodyclose // Dial closes it.
		Subprotocols: []string{"warren", "warren.key." + u.key}, HTTPHeader: http.Header{"Origin": {a.Endpoint}},
	})
	must(t, err)
	testenv.Equal(t, "the subprotocol of a relayed socket", conn.Subprotocol(), "warren")
	_ = conn.CloseNow()

	exports := func(m *member, line string) {
		t.Helper()
		testenv.Eventually(t, "node "+m.name+" exports "+line, func() bool { return strings.Contains(u.via(m).call("GET", "/metrics", "").body, line+"\n") })
	}
	near := u.create(client.SandboxSpec{Node: "a"})
	b.Signal(syscall.SIGKILL)
	report, err := u.Usage(t.Context(), client.UsageQuery{})
	must(t, err)
	testenv.Equal(t, "missing nodes", report.MissingNodes, []string{"b"})
	testenv.Equal(t, "the other's sandbox is there", slices.ContainsFunc(report.Items, func(s warren.SandboxUsage) bool { return s.ID == near.ID }), true)
	must(t, u.PauseSandbox(t.Context(), near.ID))
	exports(a, `warren_copies_behind{kind="sandbox"} 1`)
	must(t, b.Start(t.Context()))
	exports(a, `warren_copies_behind{kind="sandbox"} 0`)
	exports(b, "warren_quorum 1")
	a.Signal(syscall.SIGKILL)
	exports(b, "warren_quorum 0")
}
