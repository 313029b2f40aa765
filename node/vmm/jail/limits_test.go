package jail_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

// startIdle jails a program that waits until the test ends.
func startIdle(t *testing.T) *jail.Process {
	t.Helper()
	testenv.Root(t)
	const uid = 0x6fff_0002
	dir := t.TempDir()
	testenv.Must(t, os.Chown(dir, uid, uid))
	ns, err := network.New(uid)
	testenv.Must(t, err)
	defer ns.Close()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	testenv.Must(t, err)
	defer output.Close()
	p, err := jail.Start(jail.Spec{
		Path: testimage.Program(t, "busybox"), Args: []string{"sleep", "3600"},
		Dir: dir, Mountpoint: t.TempDir(), UID: uid, Network: ns, Output: output, Lenient: true,
	})
	testenv.Must(t, err)
	t.Cleanup(func() {
		testenv.Must(t, p.Kill(context.Background()))
		p.Release()
	})
	return p
}

func TestAJailedProgramGetsNoDescriptorThatTheNodeInherited(t *testing.T) {
	hostDir := t.TempDir()
	// Without O_CLOEXEC, it is like one that a shell or make left open.
	inherited, err := unix.Open(hostDir, unix.O_RDONLY, 0)
	testenv.Must(t, err)
	defer unix.Close(inherited)

	p := startIdle(t)
	testenv.Eventually(t, "only the standard streams are open", func() bool {
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID))
		return err == nil && len(open) == 3
	})
}

func TestAJailedProgramsLimitOnDescriptorsIsNotTheNodes(t *testing.T) {
	p := startIdle(t)
	testenv.Must(t, p.Confine(jail.Cgroup{}))
	var limit unix.Rlimit
	err := unix.Prlimit(p.PID, unix.RLIMIT_NOFILE, nil, &limit)
	if err != nil {
		t.Skip("it takes CAP_SYS_RESOURCE:", err)
	}
	testenv.Equal(t, "its limit", limit, unix.Rlimit{Cur: 4096, Max: 4096})
}

func TestACgroupCapsSwapToo(t *testing.T) {
	testenv.Root(t)
	parent, err := jail.NewParent(fmt.Sprintf("warren-test-%d", os.Getpid()))
	defer parent.RemoveIfEmpty()
	if err != nil {
		t.Skip(err)
	}
	group := parent.Child("machine")
	defer group.RemoveIfEmpty()
	// A cap on processor time sets all the limits a second time.
	for _, millicores := range []int{2000, 500} {
		testenv.Must(t, group.Create(jail.Limits{MemBytes: 64 << 20, CPUMillicores: millicores, Threads: 10}))
	}
	path, want := filepath.Join(group.Unified, "memory.swap.max"), 64<<20
	if group.Legacy != nil {
		path, want = filepath.Join(group.Legacy[0], "memory.memsw.limit_in_bytes"), 128<<20
	}
	got, err := os.ReadFile(path)
	if err != nil {
		t.Skip("the kernel doesn't count swap:", err)
	}
	testenv.Equal(t, "the cap", strings.TrimSpace(string(got)), fmt.Sprint(want))
}
