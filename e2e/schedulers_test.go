package e2e

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestASchedulerCanRetryReadCapacityAndIsHeldToItsQuota(t *testing.T) {
	t.Parallel()
	n := ownNode(t, t.TempDir())
	must(t, n.AwaitReady(t.Context()))
	u := newUser(t, n)
	count := func() int {
		all, err := u.Sandboxes(t.Context(), client.Filter{})
		must(t, err)
		return len(all)
	}
	asAdmin := *u
	asAdmin.key = n.AdminKey
	admin := asAdmin.cli()
	admin.ok("quota", "set", "*", "--sandboxes", "3")
	contains(t, admin.ok("quota", "set", u.name, "--memory", "512MiB"), "0 of 3", "of 512 MiB")

	// The first try is given up, and the node killed, while its machine boots.
	spec := client.SandboxSpec{ColdBoot: true, IdempotencyKey: "job-1"}
	ctx, giveUp := context.WithCancel(t.Context())
	go u.CreateSandbox(ctx, spec) //nolint:errcheck // It is given up.
	testenv.Eventually(t, "it is committed", func() bool { return count() == 1 })
	first, err := u.Sandboxes(t.Context(), client.Filter{})
	must(t, err)
	giveUp()
	contains(t, u.call("POST", prefix+"/boxes", `{"restore_memory":false,"timeout":0.001}`, "Idempotency-Key", "job-1").body, first[0].ID, "still starting")
	n.Signal(syscall.SIGKILL)
	must(t, n.Start(t.Context()))
	sb := u.create(spec)
	testenv.Equal(t, "what the retry gets", []any{sb.ID, sb.Status, count()}, []any{first[0].ID, warren.SandboxReady, 1})

	var burst sync.WaitGroup
	for range 6 {
		burst.Go(func() { _, _ = u.CreateSandbox(t.Context(), client.SandboxSpec{}) })
	}
	burst.Wait()
	nodes, err := u.Nodes(t.Context())
	must(t, err)
	room := nodes[0].Capacity
	testenv.Equal(t, "after a burst", []any{count(), len(hypervisors(n)), room.Machines, room.MemBytes, room.MaxMemBytes, room.FreeDiskBytes > 0}, []any{2, 2, 2, int64(512 << 20), 16 * nodes[0].MemBytes, true})
	contains(t, admin.ok("node", "ls"), "ready", "512 MiB of")

	// A smaller size frees nothing until the next boot, and a pause frees all but the disk.
	_, err = u.UpdateSandbox(t.Context(), sb.ID, client.SandboxUpdate{MemBytes: 128 << 20})
	must(t, err)
	_, err = u.CreateSandbox(t.Context(), client.SandboxSpec{MemBytes: 128 << 20})
	fails(t, err, warren.ErrOverQuota, "512 MiB of memory", "640 MiB")
	u.expect("POST", prefix+"/boxes/"+sb.ID+"/fork", "", 429, "QuotaExceeded", "768 MiB")
	must(t, u.PauseSandbox(t.Context(), sb.ID))
	third := u.create(client.SandboxSpec{})
	_, err = u.Run(t.Context(), sb.ID, client.Command{Line: "true"})
	fails(t, err, warren.ErrOverQuota, "768 MiB")
	testenv.Equal(t, "a retry, once it is paused", u.create(spec).Paused, true)
	u.remove(third)
	u.sh(sb, "true")
	_, err = u.BootSandbox(t.Context(), sb.ID)
	must(t, errors.Join(err, u.ShutDownSandbox(t.Context(), sb.ID)))
	u.sh(sb, "true")
	contains(t, u.cli().ok("quota", "ls"), "2 of 3", "384 MiB of 512 MiB")
}
