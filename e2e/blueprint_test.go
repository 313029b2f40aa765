package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

const blueprintText = `name: served
env: {GREETING: hello}
user: app
work_dir: /srv
files:
  - path: /srv
    source: app
setup:
  - useradd app && cat /proc/sys/kernel/random/uuid >built
  - echo VERSION >version
start: python3 server.py
ready: test -p /tmp/ask
pool: 2
`

// The library leaves a line for each time that it is imported.
var blueprintFiles = map[string]string{
	"app/lib/heavy.py": "import decimal, email.message\nprint('importing', flush=True)\nopen('/tmp/imports', 'a').write('imported\\n')\nanswer = 42\n",
	"app/server.py": `import os
from lib import heavy
os.mkfifo("/tmp/ask")
while True:
    with open("/tmp/ask", "w") as f:
        print(os.environ["GREETING"], heavy.answer, file=f)
    __import__("time").sleep(1)
`,
}

func (u *user) cli() cli {
	return cli{u.t, u.t.TempDir(), []string{"WARREN_ENDPOINT=" + u.node.Endpoint, "WARREN_API_KEY=" + u.key}}
}

func (c cli) write(name, text string) {
	c.t.Helper()
	path := filepath.Join(c.dir, name)
	must(c.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(c.t, os.WriteFile(path, []byte(text), 0o644))
}

// apply builds the blueprint after replacements in its text, and returns its log.
func (u *user) apply(code int, replacements ...string) string {
	u.t.Helper()
	c := u.cli()
	for name, text := range blueprintFiles {
		c.write(name, text)
	}
	c.write("blueprint.yaml", strings.NewReplacer(replacements...).Replace(blueprintText))
	_, log := c.run(code, "", "blueprint", "apply")
	return log
}

func (u *user) awaitWarm(count int) {
	u.t.Helper()
	testenv.Eventually(u.t, fmt.Sprint("the pool holds ", count), func() bool {
		b, err := u.Blueprint(u.t.Context(), "served")
		return err == nil && b.Warm == count
	})
}

func TestCapturesFromBlueprints(t *testing.T) {
	t.Parallel()
	n := nodeOn(t, "ext4", 4<<30, "--min-free-disk", "64MiB")
	u, served := newUser(t, n), client.SandboxSpec{Snapshot: "served"}
	contains(t, u.apply(0, "VERSION", "1"), "step 1/3: write /srv", "step 3/3: echo 1 >version", "importing")
	first := u.create(served)
	built := u.sh(first, "cat built")

	t.Run("a sandbox answers without importing again, and can go idle", func(t *testing.T) {
		u := u.in(t)
		testenv.Equal(t, "its first request", u.sh(first, "head -1 /tmp/ask; cat /tmp/imports; whoami"), "hello 42\nimported\napp")
		contains(t, runSDKAs(u, nil, python(t), "-W", "ignore", "-c", `from langsmith.sandbox import SandboxClient
with SandboxClient().sandbox(snapshot_name="served") as sb: print(sb.run("head -1 /tmp/ask").stdout)`), "hello 42")
		s := u.socket(first, `{"type":"reconnect","command_id":"start"}`)
		contains(t, s.until("stdout").Data, "importing")
		s.close()
		idle := u.create(client.SandboxSpec{Snapshot: "served", IdleTTLSeconds: new(1), DeleteAfterStopSeconds: new(1)})
		testenv.Eventually(t, "it has idled and gone", func() bool { return u.status(idle) == "" })
	})

	t.Run("the pool hands each clone out once, and refills", func(t *testing.T) {
		u := u.in(t)
		u.awaitWarm(2)
		warm, _ := filepath.Glob(filepath.Join(n.FilesDir(), "sandboxes/*/spare"))
		made := make([]warren.Sandbox, 4)
		var creates sync.WaitGroup
		for i := range made {
			creates.Go(func() {
				var err error
				if made[i], err = u.CreateSandbox(t.Context(), served); err != nil {
					t.Error(err)
				}
			})
		}
		creates.Wait()
		fromPool := 0
		for _, sb := range made {
			fromPool += strings.Count(strings.Join(warm, " "), sb.ID)
			testenv.Equal(t, "its names, and no other's mark", u.sh(sb, "hostname; cat /etc/machine-id; mkdir /tmp/mine"), sb.Name+"\n"+strings.ReplaceAll(sb.ID, "-", ""))
		}
		testenv.Equal(t, "taken from the pool", fromPool, 2)
		u.remove(made...)
		u.awaitWarm(2)
	})

	t.Run("only changed steps run again", func(t *testing.T) {
		u := u.in(t)
		contains(t, u.apply(0, "VERSION", "1", "pool: 2", "pool: 1"), "up to date")
		u.awaitWarm(1)
		contains(t, u.apply(0, "VERSION", "2"), "built (reused)", "step 3/3: echo 2 >version\n")
		sb := u.create(served)
		testenv.Equal(t, "the new version", u.sh(sb, "cat built version"), built+"\n2")
		testenv.Equal(t, "a sandbox of the old", u.sh(first, "cat version"), "1")
		u.remove(sb)
	})

	t.Run("a failed build shows its step and leaves the last version", func(t *testing.T) {
		u := u.in(t)
		contains(t, u.apply(1, "echo VERSION >version", "|\n    ls /absent\n    echo went on"), "warren: step 3/3: ls /absent ...: it exited with code 2", "No such file")
		contains(t, u.apply(1, "VERSION", "2", "server.py", "absent.py"), "warren: start: python3 absent.py: it exited with code 2", "can't open file")
		contains(t, u.apply(1, "VERSION", "2", "test -p /tmp/ask", "echo not yet; false\nready_timeout: 5s"), "didn't succeed within 5s", "not yet")
		contains(t, u.apply(1, "VERSION", "2", "user: app", "user: nobody-here"), "warren: run a command with the blueprint's settings", "nobody-here")
		for says, replacements := range map[string][]string{
			"blueprint.yaml:4: work_dir must be an absolute path": {"work_dir: /srv", "work_dir: srv"},
			`blueprint.yaml:7: source "absent" can't be read`:     {"source: app", "source: absent"},
			"blueprint.yaml:7: source must be in":                 {"source: app", "source: ../app"},
			"blueprint.yaml:11: start needs ready":                {"ready: test -p /tmp/ask", ""},
			"blueprint.yaml:13: the sandbox is too big":           {"pool: 2", "resources: {memory: 900TiB}"},
		} {
			contains(t, u.apply(1, replacements...), says)
		}
		ctx, interrupt := context.WithCancel(t.Context())
		_, err := u.ApplyBlueprint(ctx, warren.BlueprintSpec{Name: "served", Setup: []warren.BlueprintStep{{Run: "echo $((6*7)); sleep 1000"}}},
			client.ApplyOptions{Log: watcher{"42", interrupt}})
		fails(t, err, context.Canceled)
		u.awaitWarm(2)
		testenv.Eventually(t, "no builder is left", func() bool { return len(hypervisors(n)) == 3 })
		sb := u.create(served)
		testenv.Equal(t, "the version in use", u.sh(sb, "cat version"), "2")
		u.remove(sb)
	})

	t.Run("the pool gives way to sandboxes and to the host", func(t *testing.T) {
		u := u.in(t)
		nodes, err := u.Nodes(t.Context())
		must(t, err)
		n.Signal(syscall.SIGKILL)
		must(t, n.Restart(t.Context(), "--memory-overcommit", fmt.Sprint(3.5*(256<<20)/float64(nodes[0].MemBytes))))
		u.awaitWarm(2)
		others := []warren.Sandbox{u.create(client.SandboxSpec{}), u.create(client.SandboxSpec{})}
		u.awaitWarm(0)
		u.remove(others...)
		u.awaitWarm(2)

		free := fillDisk(t, n.DataDir(), 32<<20)
		u.awaitWarm(0)
		free()
		u.awaitWarm(2)

		must(t, n.Restart(t.Context(), "--pool-min-free-memory", fmt.Sprint(nodes[0].MemBytes, "B")))
		sb := u.create(served)
		testenv.Equal(t, "machines with no pool", []any{u.sh(sb, "cat version"), len(hypervisors(n))}, []any{"2", 2})
		u.remove(sb)
	})

	t.Run("a deleted blueprint goes with its last sandbox", func(t *testing.T) {
		u := u.in(t)
		c := u.cli()
		contains(t, c.ok("blueprint", "ls"), "served")
		fails(t, newUser(t, n).DeleteBlueprint(t.Context(), "served"), warren.ErrNotFound)
		c.refuses(1, "served:latest is a blueprint's", "snapshot", "capture", "served", first.ID)
		storage, err := n.Admin.Storage(t.Context())
		must(t, err)
		if storage.CacheBytes == 0 || storage.CacheBytes > 32<<20 {
			t.Errorf("a few small steps count for %d bytes of the cache", storage.CacheBytes)
		}
		u.remove(first)
		c.ok("blueprint", "rm", "served")
		_, err = u.CreateSandbox(t.Context(), served)
		fails(t, err, warren.ErrNotFound)
		left, _ := filepath.Glob(filepath.Join(n.FilesDir(), "snapshots/*"))
		testenv.Equal(t, "snapshots left", left, nil)
	})
}

// watcher calls seen when it is written a text.
type watcher struct {
	text string
	seen func()
}

func (w watcher) Write(p []byte) (int, error) {
	if strings.Contains(string(p), w.text) {
		w.seen()
	}
	return len(p), nil
}
