package e2e

import (
	"io"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestASharedSandboxCanBeUsedAndNotChangedUntilItIsTakenBack(t *testing.T) {
	t.Parallel()
	n := commonNode(t)
	owner, guest := newUser(t, n), newUser(t, n)
	sb := owner.create(client.SandboxSpec{Name: "ours", RunConfig: warren.RunConfig{EnvVars: map[string]string{"WHO": "owner"}}})
	owner.serve(sb)
	owners, box := owner.serviceURL(sb, 8000), prefix+"/boxes/"+sb.ID
	owner.cli().refuses(1, "no other user", "share", "ours", "nobody")
	owner.cli().ok("share", "ours", guest.name)
	must(t, owner.PauseSandbox(t.Context(), sb.ID))

	testenv.Equal(t, "a command", guest.sh(sb, "echo $WHO"), "owner")
	contains(t, guest.cli().ok("ls", "--shared"), sb.ID)
	guest.expect("GET", prefix+"/boxes", "", 200, `"items":[]`)
	guest.expect("GET", prefix+"/boxes/ours", "", 404)
	for _, r := range [][3]string{
		{"DELETE", "", ""}, {"PATCH", "", `{"name":"x"}`}, {"POST", "/stop", ""}, {"POST", "/pause", ""}, {"POST", "/fork", ""}, {"POST", "/snapshot", `{"name":"x"}`},
		{"POST", "/restore", `{"snapshot":"system/default"}`}, {"POST", "/start", `{"restore_memory":false}`}, {"PUT", "/users/admin", ""}, {"DELETE", "/users/" + guest.name, ""},
	} {
		guest.expect(r[0], box+r[1], r[2], 403, "only its creator")
	}
	guest.expect("POST", prefix+"/boxes/batch-delete", `{"names":["`+sb.ID+`"]}`, 200, `"deleted":[]`)
	must(t, guest.RevokeAllURLs(t.Context(), sb.ID))
	guest.expect("GET", prefix+"/boxes/"+owner.fork(sb, 1)[0].ID, "", 404)

	theirs := guest.serviceURL(sb, 8000)
	contains(t, page(t, theirs, ""), "200 ")
	shell := guest.socket(sb, `{"type":"execute","timeout_seconds":0,"command":"echo in; sleep 1000"}`)
	shell.until("stdout")
	conn, err := guest.DialPort(t.Context(), sb.ID, 8000)
	must(t, err)
	defer conn.Close()

	owner.cli().ok("unshare", "ours", guest.name)
	owner.cli().refuses(1, "not shared with", "unshare", "ours", guest.name)
	guest.expect("GET", box, "", 404)
	contains(t, shell.until("error").Error, "no longer shared")
	_, err = io.ReadAll(conn)
	testenv.Equal(t, "the tunnel broke", err != nil, true)
	testenv.Equal(t, "their URL and the owner's", []string{page(t, theirs, "")[:3], page(t, owners, "")[:3]}, []string{"401", "200"})
}
