package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestANodeRecoversWithoutLosingADisk(t *testing.T) {
	t.Parallel()
	n := ownNode(t, t.TempDir())
	u := newUser(t, n)
	in := func(name string) string { return filepath.Join(n.DataDir(), name) }
	known := u.create(client.SandboxSpec{CPUMillicores: 500})

	t.Run("a share of a processor is enforced", func(t *testing.T) {
		testenv.Equal(t, "the quota", slices.ContainsFunc(belongings(n), func(dir string) bool {
			v1, _ := os.ReadFile(dir + "/cpu.cfs_quota_us")
			v2, _ := os.ReadFile(dir + "/cpu.max")
			return string(v1) == "50000\n" || string(v2) == "50000 100000\n"
		}), true)
	})

	t.Run("a stop waits for a guest that is held up", func(t *testing.T) {
		u := u.in(t)
		u.sh(known, "echo unsynced >/kept")
		pid, _ := strconv.Atoi(filepath.Base(hypervisors(n)[0]))
		must(t, syscall.Kill(pid, syscall.SIGSTOP))
		// It outlasts the wait that shows whether a guest is there at all.
		defer time.AfterFunc(17*time.Second, func() { _ = syscall.Kill(pid, syscall.SIGCONT) }).Stop()
		must(t, u.StopSandbox(t.Context(), known.ID))
		_, err := u.UpdateSandbox(t.Context(), known.ID, client.SandboxUpdate{VCPUs: 1})
		must(t, err)
		testenv.Equal(t, "the file", u.sh(known, "cat /kept"), "unsynced")
	})

	t.Run("a damaged template is built again", func(t *testing.T) {
		states, _ := filepath.Glob(filepath.Join(n.FilesDir(), "templates/*/state/*"))
		for _, path := range states {
			must(t, os.WriteFile(path, []byte("damaged"), 0o444))
		}
		u := u.in(t)
		sb := u.create(client.SandboxSpec{})
		contains(t, n.Log(), "building the template again")
		must(t, u.DeleteSandbox(t.Context(), sb.ID))
	})

	must(t, exec.Command("cp", "-a", in("catalog"), in("backup")).Run())
	newer := u.create(client.SandboxSpec{})
	u.sh(newer, "echo precious >/kept")
	n.Signal(syscall.SIGKILL)

	t.Run("the admin key is not sent to where a dead node listened", func(t *testing.T) {
		cli{t, t.TempDir(), []string{"WARREN_DATA_DIR=" + n.DataDir()}}.refuses(1, "no node is running", "ls")
	})

	t.Run("a lost catalog is refused, and an old one sets newer sandboxes aside", func(t *testing.T) {
		u := u.in(t)
		must(t, os.RemoveAll(in("catalog")))
		fails(t, n.Start(t.Context()), nil, "restore catalog/ from a backup")
		must(t, errors.Join(os.RemoveAll(in("catalog")), os.Rename(in("backup"), in("catalog")), os.WriteFile(filepath.Join(n.FilesDir(), "sandboxes/notes.txt"), nil, 0o600)))
		must(t, n.Start(t.Context()))
		disk := filepath.Join(n.FilesDir(), "set-aside", newer.ID, "disk")
		testenv.Eventually(t, "the disk is set aside", func() bool { _, err := os.Stat(disk); return err == nil })
		kept, err := exec.Command("debugfs", "-R", "cat /upper/kept", disk).Output()
		must(t, err)
		testenv.Equal(t, "its file", string(kept), "precious\n")
		testenv.Equal(t, "the other sandbox", u.status(known), warren.SandboxReady)
	})
}

func TestARestoreOnAnotherHostFindsWhatIsOnItsDisk(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	n := ownNode(t, t.TempDir(), "--name", "earlier-host")
	u := newUser(t, n)
	sb, script := u.create(client.SandboxSpec{}), u.interpreter(warren.InterpreterSpec{})
	recall := u.remember(sb)
	script.gives(`var kept = 42; kept`, `42`)
	must(t, u.PauseSandbox(ctx, sb.ID))
	admin := (&user{Client: n.Admin, t: t, node: n, key: n.AdminKey}).cli()
	backup := filepath.Join(admin.dir, "backup")
	admin.ok("cluster", "backup", backup)

	// The next start takes this host's name, finds no catalog, and leaves an empty one.
	n.Signal(syscall.SIGTERM)
	n.Args = n.Args[:len(n.Args)-2]
	must(t, os.RemoveAll(filepath.Join(n.DataDir(), "catalog")))
	fails(t, n.Start(ctx), nil, "from a backup")
	admin.ok("cluster", "restore", backup, "--data-dir", n.DataDir())
	must(t, n.Start(ctx))

	testenv.Equal(t, "the sandbox is paused", u.paused(sb), true)
	recall(u)
	script.gives(`kept`, `42`)
}

func TestLongANodeWithAFullDiskIsRecoveredThroughItsAPI(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	n := nodeOn(t, "ext4", 2<<30)
	u := newUser(t, n)
	sb := u.create(client.SandboxSpec{})
	u.serviceURL(sb, 8000)
	leaked, err := n.Admin.CreateKey(ctx, client.KeySpec{User: u.name})
	must(t, err)
	secret := client.SecretSpec{Name: "BIG", Value: strings.Repeat("x", 30_000), Hosts: []string{newHostName("api")}}
	_, err = u.PutSecret(ctx, secret)
	must(t, err)

	defer testenv.FillDisk(t, n.DataDir())()
	for range 1000 {
		_, err := u.PutSecret(ctx, secret)
		must(t, err)
	}
	must(t, n.Restart(ctx))
	must(t, n.Admin.RevokeKey(ctx, leaked.ID))
	u.rewire(sb, warren.ProxyConfig{AccessControl: warren.AccessControl{AllowList: []string{}}})
	must(t, n.Admin.RevokeAllURLs(ctx, sb.ID))
	must(t, n.Admin.StopSandbox(ctx, sb.ID))
	must(t, u.DeleteSecret(ctx, secret.Name))
	must(t, n.Admin.DeleteSandbox(ctx, sb.ID))
	testenv.Eventually(t, "the sandbox is gone", func() bool { return u.call("GET", prefix+"/boxes/"+sb.ID, "").status == 404 })
}
