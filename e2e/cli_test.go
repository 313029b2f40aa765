package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

// cli runs the warren program in a directory of its own.
type cli struct {
	t   *testing.T
	dir string
	env []string
}

// run checks the exit code, and returns stdout and stderr.
func (c cli) run(code int, stdin string, args ...string) (stdout, stderr string) {
	c.t.Helper()
	var out, errs strings.Builder
	cmd := exec.CommandContext(c.t.Context(), filepath.Join(testenv.Bin(c.t), "warren"), args...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = c.dir, append(c.env, "PATH="+os.Getenv("PATH")), strings.NewReader(stdin), &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code {
		c.t.Fatalf("warren %q: %v, want exit code %d\n%s%s", args, err, code, &out, &errs)
	}
	return out.String(), errs.String()
}

func (c cli) ok(args ...string) string {
	c.t.Helper()
	stdout, _ := c.run(0, "", args...)
	return strings.TrimSpace(stdout)
}

func (c cli) refuses(code int, says string, args ...string) {
	c.t.Helper()
	_, stderr := c.run(code, "", args...)
	contains(c.t, stderr, says)
}

func TestCLI(t *testing.T) {
	n := commonNode(t)
	u := newUser(t, n)
	as := func(t *testing.T) cli {
		return cli{t, t.TempDir(), []string{"WARREN_ENDPOINT=" + n.Endpoint, "WARREN_API_KEY=" + u.key}}
	}
	testenv.Equal(t, "run with no command", as(t).ok("run", "--name", "dev", "-l", "team=a", "-e", "WHO=dev"), "dev")

	t.Run("run and exec pass on streams and the exit code", func(t *testing.T) {
		c := as(t)
		stdout, stderr := c.run(42, "\x00\xff bytes", "run", "--", "sh", "-c", "cat; echo err >&2; exit 42")
		testenv.Equal(t, "streams", []string{stdout, stderr}, []string{"\x00\xff bytes", "err\n"})
		testenv.Equal(t, "sandboxes", len(decode[[]warren.Sandbox](t, c.ok("ls", "--json"))), 1)
		testenv.Equal(t, "a shell line", c.ok("exec", "dev", "-w", "/usr", "echo $WHO $PWD"), "dev /usr")
		testenv.Equal(t, "the command's own flags", c.ok("exec", "dev", "id", "-u"), "0")
		contains(t, c.ok("exec", "-t", "dev", "--", "tty"), "/dev/pts/")
		stdout, _ = c.run(3, "echo piped; exit 3\n", "shell", "dev")
		testenv.Equal(t, "shell", stdout, "piped\n")
		c.refuses(124, "timed out", "exec", "--timeout", "1s", "dev", "sleep", "1000")
		c.refuses(125, "command not found", "exec", "dev", "no-such-program")
		c.refuses(125, `no sandbox "prod"`, "exec", "prod", "true")
		c.refuses(125, "not a size", "run", "--memory", "lots", "true")
	})

	t.Run("cp copies files and directories both ways", func(t *testing.T) {
		c := as(t)
		must(t, os.MkdirAll(filepath.Join(c.dir, "src/empty"), 0o755))
		must(t, os.WriteFile(filepath.Join(c.dir, "src/tool"), []byte("#!/bin/sh\necho tool\n"), 0o755))
		must(t, os.Symlink("tool", filepath.Join(c.dir, "src/link")))
		c.ok("cp", "src/tool", "dev:/usr/local/bin")
		c.ok("cp", "src", "dev:/srv")
		testenv.Equal(t, "both copies", c.ok("exec", "dev", "tool; /srv/src/link; ls /srv/src"), "tool\ntool\nempty\nlink\ntool")
		c.ok("cp", "dev:/srv/src", "back")
		c.ok("cp", "dev:/etc/hostname", ".")
		c.ok("cp", "dev:/srv/src/tool", ".")
		output, err := exec.Command("sh", "-c", "cd "+c.dir+" && diff -r --no-dereference src back && back/link && ./tool && cat hostname").CombinedOutput()
		must(t, err)
		testenv.Equal(t, "what came back", string(output), "tool\ntool\ndev\n")
		c.refuses(1, "no such file", "cp", "dev:/absent", "hostname")
		c.refuses(1, "exactly one side", "cp", "a", "b")
	})

	t.Run("stop, start, logs, ls and completion", func(t *testing.T) {
		c := as(t)
		c.ok("exec", "dev", "echo on the console >/dev/console")
		c.ok("stop", "dev")
		contains(t, c.ok("ls", "-l", "team=a"), "dev", "stopped")
		contains(t, c.ok("logs", "dev"), "on the console")
		c.ok("start", "dev")
		contains(t, c.ok("ls"), "ready")
		contains(t, c.ok("__complete", "rm", ""), "dev")
		contains(t, c.ok("completion", "bash"), "complete")
		c.refuses(1, `no sandbox "ghost"`, "rm", "ghost", "dev")
		testenv.Equal(t, "sandboxes", c.ok("ls", "--json"), "[]")
	})

	t.Run("snapshots and registries", func(t *testing.T) {
		c := as(t)
		registry := testimage.NewRegistry(t, true)
		ref := registry.Push(t, "cli:1", testimage.Image(t, v1.Config{}, testimage.Gzip(t, testimage.BusyBox(t, "echo")...)))
		c.refuses(125, "denied access", "run", "--image", ref, "echo")
		c.run(0, testimage.Password+"\n", "registry", "add", "work", registry.Host, testimage.Username)
		stdout, progress := c.run(0, "", "snapshot", "create", "tiny:v1", "--image", ref, "--registry", "work")
		testenv.Equal(t, "the snapshot", stdout, "tiny:v1\n")
		contains(t, progress, "preparing a template")
		testenv.Equal(t, "output", c.ok("run", "--snapshot", "tiny:v1", "echo", "small"), "small")
		contains(t, c.ok("snapshot", "ls"), "tiny", "system/default")
		c.ok("snapshot", "rm", "tiny:v1")
		c.refuses(1, "unknown command", "snapshot", "lss")
	})

	t.Run("root finds the local node and manages keys", func(t *testing.T) {
		c := cli{t, t.TempDir(), []string{"WARREN_DATA_DIR=" + n.DataDir()}}
		info, err := os.Stat(filepath.Join(n.DataDir(), "admin.key"))
		must(t, err)
		testenv.Equal(t, "the admin key's mode", info.Mode(), 0o600)
		key := decode[warren.Key](t, c.ok("key", "create", "ci", "--json"))
		member := cli{t, c.dir, append(c.env, "WARREN_API_KEY="+key.Secret)}
		member.refuses(1, "only an admin", "key", "create", "other")
		contains(t, c.ok("key", "ls"), key.ID)
		c.ok("key", "revoke", key.ID)
		member.refuses(1, "revoked", "ls")
		contains(t, c.ok("doctor", "--assets-dir", n.AssetsDir), "is ready")
		contains(t, c.ok("version"), "v54.1")
	})

	t.Run("what is missing is named, with how to get it", func(t *testing.T) {
		c := cli{t, t.TempDir(), nil}
		c.env = []string{"WARREN_DATA_DIR=" + c.dir}
		report, _ := c.run(1, "", "doctor", "--assets-dir", c.dir)
		contains(t, report, "missing", "warren setup --assets-dir")
		c.refuses(1, "warren serve", "ls")
		c.refuses(1, "warren setup", "serve", "--assets-dir", c.dir)
		must(t, os.WriteFile(filepath.Join(c.dir, "warren.yaml"), []byte("lisen: 127.0.0.1:0\n"), 0o644))
		c.refuses(1, "warren.yaml:1", "serve", "--config", "warren.yaml")
		c.refuses(1, "another", append([]string{"serve", "--data-dir", n.DataDir(), "--assets-dir", n.AssetsDir, "--listen", "127.0.0.1:0"}, n.Args...)...)
	})
}

func TestCLIForksPausesAndRestores(t *testing.T) {
	t.Parallel()
	c := newUser(t, commonNode(t)).cli()
	c.ok("run", "--name", "dev", "--", "sh", "-c", "echo one >/dev/shm/state")
	testenv.Equal(t, "the snapshot", c.ok("snapshot", "capture", "clean:v1", "dev", "--memory"), "clean:v1")
	contains(t, c.ok("snapshot", "ls"), "of memory")
	c.ok("exec", "dev", "--", "sh", "-c", "echo two >/dev/shm/state")
	children := strings.Fields(c.ok("fork", "dev", "-n", "2"))
	c.ok("restore", "dev", "clean:v1")
	c.ok("pause", "dev", children[1])
	testenv.Equal(t, "paused", strings.Count(c.ok("ls"), "paused"), 2)
	testenv.Equal(t, "their memory", []string{c.ok("exec", "dev", "--", "cat", "/dev/shm/state"), c.ok("exec", children[1], "--", "cat", "/dev/shm/state")}, []string{"one", "two"})
	c.refuses(1, "no snapshot", "restore", "dev", "clean:v2")
}
