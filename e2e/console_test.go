package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

// hostileText tries to be markup, to reverse a line, and to steer a terminal.
const hostileText = "<img src=x onerror=alert(1)><script>alert(2)</script>\u202egnp.exe\x1b[2J"

func TestBrowserConsoleShowsANodeAndTakesDecisions(t *testing.T) {
	parts := os.Getenv("WARREN_TEST_BROWSER")
	if parts == "" {
		t.Skip("needs Chromium; run `sudo make test-browser`")
	}
	ctx, n := t.Context(), ownNode(t, t.TempDir(), "--name", "node-a", "--default-memory", "512MiB", "--default-disk", "2GiB", "--log-level", "debug")
	must(t, n.AwaitReady(ctx))
	key, err := n.Admin.CreateKey(ctx, client.KeySpec{User: "research"})
	must(t, err)
	u := &user{t: t, node: n, name: key.User, key: key.Secret}
	u.Client, err = client.New(client.Config{Endpoint: n.Endpoint, APIKey: u.key})
	must(t, err)
	admin, err := n.Admin.CreateKey(ctx, client.KeySpec{User: "operator", Role: warren.RoleAdmin})
	must(t, err)
	stranger := newUser(t, n)

	listed, asked := newSite("docs"), newSite("paste")
	agent := u.create(client.SandboxSpec{Name: "agent", ProxyConfig: &warren.ProxyConfig{Approvals: true, AccessControl: warren.AccessControl{AllowList: []string{listed.name}}}})
	build := u.create(client.SandboxSpec{Name: "build"})
	_, err = u.CaptureSnapshot(ctx, build.ID, client.CaptureSpec{Name: "base", Tag: "v1", Description: hostileText})
	must(t, err)
	must(t, u.PauseSandbox(ctx, u.create(client.SandboxSpec{Name: "notebook"}).ID))
	u.sh(build, "python3 -m http.server 8000 &>/dev/null & until curl -fs localhost:8000 >/dev/null; do sleep 1; done")
	contains(t, u.curl(agent, "https://"+listed.name), "docs over")

	// The guest asks until it is let through. What it was answered goes to a file.
	must(t, u.Upload(ctx, agent.ID, "/srv/body", strings.NewReader(hostileText), client.UploadOptions{}))
	u.sh(agent, "(until curl -fs --data-binary @/srv/body 'http://"+asked.name+"/<b>post' >/srv/answer; do sleep 1; done) &>/dev/null &")
	first := u.pending()
	u.sh(agent, "curl -s -m 5 https://telemetry.test; true")
	script, err := u.CreateInterpreter(ctx, warren.InterpreterSpec{Name: "planner", Tools: []warren.Tool{{Name: "deploy", NeedsApproval: true}}})
	must(t, err)
	_, err = u.Eval(ctx, script.ID, `await tools.deploy({to: "<b>all</b>"})`)
	must(t, err)

	c := u.cli()
	contains(t, c.ok("approvals"), "planner")
	for _, printed := range []string{c.ok("approvals", "show", first.ID), c.ok("approvals", "--json"), c.ok("snapshot", "ls", "--json")} {
		if contains(t, printed, "<img src=x"); strings.ContainsAny(printed, "\u202e\x1b") {
			t.Errorf("the command line printed %q", printed)
		}
	}
	source, err := os.ReadFile("browser/console.test.js")
	must(t, err)
	c.write("test.mjs", string(source))
	must(t, os.Symlink(filepath.Join(parts, "node_modules"), filepath.Join(c.dir, "node_modules")))
	cmd := exec.CommandContext(ctx, "node", filepath.Join(c.dir, "test.mjs"))
	cmd.Env = append(c.env, "PATH="+os.Getenv("PATH"), "HOME="+c.dir, "TMPDIR="+os.TempDir(), "TEST_SCREENSHOTS="+os.Getenv("WARREN_TEST_SCREENSHOTS"),
		"TEST_ADMIN_KEY="+admin.Secret, "TEST_STRANGER_KEY="+stranger.key, "TEST_GUEST_PAGE="+c.ok("url", "create", "build", "8000"))
	output, err := cmd.CombinedOutput()
	if t.Logf("%s", output); err != nil || !strings.Contains(string(output), "pass 15") {
		t.Fatal(err)
	}

	decided, err := u.Approval(ctx, first.ID)
	must(t, err)
	if decided.DecidedBy != u.name || !decided.Used || len(asked.took()) != 1 {
		t.Errorf("the request didn't pass just once: %+v", decided)
	}
	if strings.Contains(n.Log(), "wrn_") {
		t.Error("the node's log has a key")
	}
}
