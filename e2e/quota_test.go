package e2e

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

// limit gives the user a quota, from the flags of `warren quota set`.
func (u *user) limit(flags ...string) {
	u.t.Helper()
	admin := *u
	admin.key = u.node.AdminKey
	admin.cli().ok(append([]string{"quota", "set", u.name}, flags...)...)
}

func (u *user) quota() warren.Quota {
	u.t.Helper()
	q, err := u.Quota(u.t.Context(), u.name)
	must(u.t, err)
	return q
}

func (u *user) importImage(name string, image v1.Image) error {
	archive := testimage.DockerSave(u.t, map[string]v1.Image{"app:1": image})
	_, err := u.ImportSnapshot(u.t.Context(), client.ImportSpec{Name: name}, bytes.NewReader(archive))
	return err
}

func TestAQuotaBoundsAllThatAUserStoresOrRuns(t *testing.T) {
	t.Parallel()
	n, registry := commonNode(t), testimage.NewRegistry(t, false)
	shell := testimage.Gzip(t, testimage.BusyBox(t, "sh", "cat")...)
	tiny := testimage.Image(t, v1.Config{}, shell)
	blueprint := warren.BlueprintSpec{
		Name: "served", Image: registry.Push(t, "tiny:1", tiny), VCPUs: 1, MemBytes: 128 << 20, FSCapacityBytes: 64 << 20,
		Setup: []warren.BlueprintStep{{Run: "echo built >/built"}}, Pool: 3,
	}

	t.Run("with none, nothing can be made", func(t *testing.T) {
		u, ctx := newUser(t, n), t.Context()
		u.limit("--sandboxes", "0", "--vcpus", "0", "--memory", "0", "--disk", "0")
		_, err := u.CreateInterpreter(ctx, warren.InterpreterSpec{})
		fails(t, err, warren.ErrOverQuota, "storage")
		_, err = u.CreateSnapshot(ctx, client.SnapshotSpec{Name: "pulled", Image: blueprint.Image})
		fails(t, err, warren.ErrOverQuota, "storage")
		fails(t, u.importImage("imported", tiny), warren.ErrOverQuota, "storage")
		_, err = u.ApplyBlueprint(ctx, blueprint, client.ApplyOptions{})
		fails(t, err, warren.ErrOverQuota, "sandbox count")
		fails(t, u.Prefetch(ctx, warren.DefaultSnapshot), warren.ErrOverQuota)
		testenv.Equal(t, "what is used", u.quota().Used, warren.Usage{})
	})

	t.Run("an image that outgrows the room is stopped", func(t *testing.T) {
		u := newUser(t, n)
		u.limit("--disk", "16MiB")
		large := testimage.Image(t, v1.Config{}, shell, testimage.Gzip(t, testimage.File("large", strings.Repeat("x", 32<<20))))
		_, err := u.snapshot(client.SnapshotSpec{Name: "pulled", Image: registry.Push(t, "large:1", large)})
		fails(t, err, nil, "layer 2", "16 MiB of storage")
		fails(t, u.importImage("imported", large), warren.ErrOverQuota, "layer 2", "16 MiB of storage")
		testenv.Equal(t, "what is used", u.quota().Used, warren.Usage{})
	})

	t.Run("an interpreter that outgrows it stays as it was", func(t *testing.T) {
		u := newUser(t, n)
		u.limit("--disk", "2MiB")
		s := u.interpreter(asking("ask"))
		s.gives(`var kept = 1; kept`, `1`)
		const grow = `var noise = new Float64Array(1 << 20).map(Math.random); kept = 2`
		_, err := u.Eval(t.Context(), s.ID, grow)
		fails(t, err, warren.ErrOverQuota, "2 MiB of storage")
		s.file(n)
		contains(t, u.cli().ok("quota", "ls"), "of 2 MiB", "interpreters ")

		s.eval(`await tools.ask(); ` + grow)
		u.limit("--disk", "0")
		_, err = u.Resume(t.Context(), s.ID, warren.ToolResult{ID: "call-1"})
		fails(t, err, warren.ErrOverQuota)
		threw(t, s.got(u.CancelEvaluation(t.Context(), s.ID)), warren.KindCancelled)
		u.limit("--disk", "none")
		s.gives(`kept`, `1`)
		must(t, u.DeleteInterpreter(t.Context(), s.ID))
		testenv.Equal(t, "what is used", u.quota().Used, warren.Usage{})
	})

	t.Run("pools and steps give way, and a user who is over it loses nothing", func(t *testing.T) {
		u, ctx := newUser(t, n), t.Context()
		u.limit("--sandboxes", "2")
		_, err := u.ApplyBlueprint(ctx, blueprint, client.ApplyOptions{})
		must(t, err)
		t.Cleanup(func() { _ = u.DeleteBlueprint(context.Background(), blueprint.Name) })
		u.awaitWarm(2)
		contains(t, u.cli().ok("quota", "ls"), "2 of 2", "pools 384 MiB", "snapshots ", "steps ")
		sb := u.create(client.SandboxSpec{Snapshot: blueprint.Name})
		u.sh(sb, "echo kept >/dev/shm/note")

		// A capture counts, and its image doesn't count again.
		before := u.quota().UsedBy[warren.UsageSnapshots].FSCapacityBytes
		captured, err := u.CaptureSnapshot(ctx, sb.ID, client.CaptureSpec{Name: "captured"})
		must(t, err)
		captured, err = u.WaitSnapshot(ctx, captured.ID, nil)
		must(t, err)
		if added := u.quota().UsedBy[warren.UsageSnapshots].FSCapacityBytes - before; added <= 0 || added >= captured.FSUsedBytes {
			t.Errorf("a capture of %d bytes with its image counts as %d", captured.FSUsedBytes, added)
		}

		u.limit("--disk", "0")
		u.awaitWarm(0)
		testenv.Eventually(t, "only what the user made is left", func() bool { return len(u.quota().UsedBy) == 3 })
		_, err = u.CaptureSnapshot(ctx, sb.ID, client.CaptureSpec{Name: "refused"})
		fails(t, err, warren.ErrOverQuota, "storage")
		must(t, u.PauseSandbox(ctx, sb.ID))
		testenv.Equal(t, "its saved memory", u.quota().UsedBy[warren.UsageSavedMemory].FSCapacityBytes, blueprint.MemBytes)
		testenv.Equal(t, "what it had", u.sh(sb, "cat /built /dev/shm/note"), "built\nkept")
		must(t, u.DeleteSnapshot(ctx, captured.ID))
		must(t, u.DeleteSandbox(ctx, sb.ID))
	})
}

func TestAnInterpreterHasNoTimerUnlessOneIsAskedFor(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	u.interpreter(warren.InterpreterSpec{Name: "by-api"})
	u.cli().ok("js", "create", "by-cli")
	u.cli().ok("js", "create", "asked", "--delete-after-idle", "1h")
	call := `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"run_javascript","arguments":{"code":"6*7","interpreter":"by-mcp"}}}`
	contains(t, u.call("POST", "/mcp", call, "Content-Type", "application/json", "Accept", "application/json, text/event-stream").body, "42")
	for name, seconds := range map[string]int{"by-api": 0, "by-cli": 0, "by-mcp": 0, "asked": 3600} {
		u.expect("GET", "/v1/interpreters/"+name, "", 200, fmt.Sprintf(`"delete_after_idle_seconds":%d,`, seconds))
	}
}
