package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// machinesOf returns the /proc directories of a sandbox's hypervisors.
func (u *user) machinesOf(sb warren.Sandbox) []string {
	return slices.DeleteFunc(hypervisors(u.node), func(proc string) bool {
		root, _ := os.Readlink(filepath.Join(proc, "root"))
		return !strings.Contains(root, sb.ID)
	})
}

// failRestore asks for a restore that has to boot, and kills the hypervisor that is started for it.
func (u *user) failRestore(sb warren.Sandbox) {
	u.t.Helper()
	old, outcome := u.machinesOf(sb), make(chan error, 1)
	go func() {
		_, err := u.RestoreSandbox(u.t.Context(), sb.ID, client.RestoreSpec{Snapshot: warren.DefaultSnapshot, ColdBoot: true})
		outcome <- err
	}()
	testenv.Eventually(u.t, "the restore's machine is killed", func() bool {
		for _, proc := range u.machinesOf(sb) {
			if pid, _ := strconv.Atoi(filepath.Base(proc)); !slices.Contains(old, proc) {
				return syscall.Kill(pid, syscall.SIGKILL) == nil
			}
		}
		return false
	})
	fails(u.t, <-outcome, warren.ErrBootFailed, "is as it was")
}

func TestCoreARestoreThatFailsLeavesTheSandboxAsItWas(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	sb := u.create(client.SandboxSpec{})
	recall := u.remember(sb)
	u.failRestore(sb)
	recall(u)

	must(t, u.PauseSandbox(t.Context(), sb.ID))
	u.failRestore(sb)
	testenv.Equal(t, "still paused", u.paused(sb), true)
	recall(u)
	left, _ := filepath.Glob(filepath.Join(u.node.FilesDir(), "sandboxes", sb.ID, "restore-*"))
	testenv.Equal(t, "its machines, and what is left of the restores", []int{len(u.machinesOf(sb)), len(left)}, []int{1, 0})
}

func TestLongARestoreThatTheNodeDiesInLeavesTheSandboxAsItWas(t *testing.T) {
	t.Parallel()
	n := ownNode(t, t.TempDir())
	must(t, n.AwaitReady(t.Context()))
	u := newUser(t, n)
	sb := u.create(client.SandboxSpec{})
	recall := u.remember(sb)
	release := holdAt(t, n, "restored", func() {
		_, _ = u.RestoreSandbox(t.Context(), sb.ID, client.RestoreSpec{Snapshot: warren.DefaultSnapshot})
	})
	testenv.Equal(t, "machines, before the commit", len(u.machinesOf(sb)), 2)
	kill(t, n, release)
	recall(u)
	testenv.Equal(t, "machines", len(u.machinesOf(sb)), 1)
}
