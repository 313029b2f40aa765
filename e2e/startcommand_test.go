package e2e

import (
	"testing"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestABlueprintsStartRunsAgainAfterABoot(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	c := u.cli()
	c.write("blueprint.yaml", `name: started
resources: {memory: 256MiB}
env: {WORD: up}
start: test ! -e /broken || exit 3; echo run >>/runs; sleep 1; echo $WORD >/dev/shm/state; exec sleep 100000
ready: test -e /dev/shm/state
`)
	c.ok("blueprint", "apply")
	const look = "echo $(cat /dev/shm/state; wc -l </runs; pgrep -c sleep)"
	sb := u.create(client.SandboxSpec{Snapshot: "started"})
	must(t, u.PauseSandbox(t.Context(), sb.ID))
	testenv.Equal(t, "after a clone and a resume", u.sh(sb, look), "up 1 1")

	must(t, u.StopSandbox(t.Context(), sb.ID))
	testenv.Equal(t, "the first command after a boot", u.sh(sb, look), "up 2 1")

	u.sh(sb, "touch /broken")
	must(t, u.StopSandbox(t.Context(), sb.ID))
	u.sh(sb, "rm /broken")
	contains(t, u.look(sb).StatusMessage, "start command failed", "code 3")
}
