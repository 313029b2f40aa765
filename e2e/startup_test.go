package e2e

import (
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestCoreAStartupCommandIsKeptRunning(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	first := warren.StartupCommand{Line: `setsid sleep 2000 & echo "up as $USER with $WORD"; echo $$ >>runs; exec sleep 1000`}
	sb := u.create(client.SandboxSpec{
		StartupCommand: &first, RunConfig: warren.RunConfig{User: "user", WorkDir: "/home/user", EnvVars: map[string]string{"WORD": "this"}},
	})
	testenv.Equal(t, "what the API shows", sb.StartupCommand, first)
	awaitRuns := func(sb warren.Sandbox, count string) {
		t.Helper()
		u.sh(sb, `until [ "$(wc -l <runs)" = `+count+` ] 2>/dev/null; do sleep 0.2; done`)
	}
	awaitLog := func(text string) {
		t.Helper()
		testenv.Eventually(t, "the logs say "+text, func() bool {
			return strings.Contains(u.call("GET", prefix+"/boxes/"+sb.ID+"/console", "").body, text)
		})
	}
	awaitRuns(sb, "1")
	awaitLog("up as user with this")

	left := u.sh(sb, "until pgrep -f '^sleep 2000'; do sleep 0.2; done; kill $(cat runs)")
	awaitRuns(sb, "2")
	u.sh(sb, "test ! -e /proc/"+left)
	awaitLog("exited with code 143, and starts again in")

	const sameProcess = "kill -0 $(tail -1 runs) && wc -l <runs"
	testenv.Equal(t, "its runs in a fork", u.sh(u.fork(sb, 1)[0], sameProcess), "2")
	second := warren.StartupCommand{Argv: []string{"sh", "-c", `echo $$ >>runs; echo "$0"; exec sleep 3000`, "a; b"}}
	_, err := u.UpdateSandbox(t.Context(), sb.ID, client.SandboxUpdate{StartupCommand: &second})
	must(t, err)
	captured := u.capture(sb, client.CaptureSpec{Name: "served"})
	testenv.Equal(t, "its runs after a change and a capture", u.sh(sb, sameProcess), "2")
	testenv.Equal(t, "the snapshot's command", captured.StartupCommand, second)

	must(t, u.PauseSandbox(t.Context(), sb.ID))
	awaitRuns(sb, "3")
	awaitLog("a; b")
	testenv.Equal(t, "what is left of the first", u.sh(sb, "pgrep -cf '^sleep [12]000'; true"), "0")

	u.expect("PATCH", prefix+"/boxes/"+sb.ID, `{"startup_command":[]}`, 200)
	must(t, u.PauseSandbox(t.Context(), sb.ID))
	u.sh(sb, "while pgrep sleep; do :; done")
}
