package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/chrelease"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// ownAssets returns a directory in which setup can change the hypervisor. Its other parts are links.
func ownAssets(t *testing.T) string {
	dir := t.TempDir()
	entries, err := os.ReadDir(testenv.Assets(t))
	must(t, err)
	for _, entry := range entries {
		must(t, os.Symlink(filepath.Join(testenv.Assets(t), entry.Name()), filepath.Join(dir, entry.Name())))
	}
	return dir
}

// releaseOf asks the program that runs a sandbox's machine.
func releaseOf(t *testing.T, n *nodeproc.Node, sb warren.Sandbox) string {
	t.Helper()
	for _, proc := range hypervisors(n) {
		if root, _ := os.Readlink(proc + "/root"); strings.Contains(root, sb.ID) {
			version, err := chrelease.Of(t.Context(), proc+"/exe")
			must(t, err)
			return version
		}
	}
	t.Fatalf("%s has no machine", sb.Name)
	return ""
}

// The second release is WARREN_TEST_NEXT_HYPERVISOR, or else a renamed copy of the first.
func TestReleasesLiveSideBySide(t *testing.T) {
	first, firstVersion := testenv.Hypervisor(t)
	second, secondVersion := testenv.RenamedHypervisor(t)
	if next := os.Getenv("WARREN_TEST_NEXT_HYPERVISOR"); next != "" {
		var err error
		second = next
		secondVersion, err = chrelease.Of(t.Context(), next)
		must(t, err)
	}
	assets, c := ownAssets(t), cli{t: t, dir: t.TempDir()}
	setup := []string{"setup", "--assets-dir", assets, "--engine", "none", "--terminal", "none", "--hypervisor"}
	c.refuses(1, "is refused: it failed to boot a guest", append(setup, testenv.Impostor(t))...)
	c.ok(append(setup, first)...)

	n := ownNode(t, t.TempDir(), "--assets-dir", assets, "--root-device", "pmem")
	u := newUser(t, n)
	const processes = "cat /proc/$(cat /dev/shm/pid)/comm"
	paused := u.create(client.SandboxSpec{})
	u.sh(paused, "sleep 100000 &>/dev/null & echo $! >/dev/shm/pid")
	running := u.fork(paused, 1)[0]
	snapshot := u.capture(paused, client.CaptureSpec{Name: "on-the-first", Memory: true})
	must(t, u.PauseSandbox(t.Context(), paused.ID))
	apply := func() string {
		b, err := u.ApplyBlueprint(t.Context(), warren.BlueprintSpec{Name: "served", Start: "sleep 100000", Ready: "true"}, client.ApplyOptions{})
		must(t, err)
		return b.SnapshotID
	}
	builtOnFirst := apply()

	c.ok(append(setup, second)...)
	// From here on only the node has the first.
	t.Setenv("PATH", "/usr/bin:/usr/sbin")
	must(t, n.Restart(t.Context(), "--root-device", "auto"))
	must(t, n.AwaitReady(t.Context()))
	must(t, u.PauseSandbox(t.Context(), running.ID))
	fromSnapshot := u.create(client.SandboxSpec{Snapshot: snapshot.ID})
	for _, sb := range []warren.Sandbox{paused, running, fromSnapshot} {
		testenv.Equal(t, "its process and its root", u.sh(sb, processes+"; ls /dev/pmem0"), "sleep\n/dev/pmem0")
		testenv.Equal(t, "its release", releaseOf(t, n, sb), firstVersion)
	}
	fresh := u.create(client.SandboxSpec{})
	testenv.Equal(t, "a new sandbox's release", releaseOf(t, n, fresh), secondVersion)
	const hasPmem = "[ -e /dev/pmem0 ] && echo true || echo false"
	onPmem := fmt.Sprint(chrelease.PmemFlaw(secondVersion) == "")
	testenv.Equal(t, "a new sandbox has pmem", u.sh(fresh, hasPmem), onPmem)

	if chrelease.PmemFlaw(firstVersion) != "" {
		console, _, err := u.Console(t.Context(), paused.ID, 0)
		must(t, err)
		contains(t, string(console), "GHSA-3r3x-6hgg-2m38", "a boot from its disk")
		report := c.ok("doctor", "--assets-dir", assets, "--data-dir", n.DataDir())
		t.Log(report)
		contains(t, report, secondVersion+" boots, clones", "warren stop --shut-down", paused.ID, snapshot.ID)
	}
	must(t, u.ShutDownSandbox(t.Context(), paused.ID))
	testenv.Equal(t, "it has pmem after a boot", u.sh(paused, hasPmem), onPmem)
	testenv.Equal(t, "its release after a boot", releaseOf(t, n, paused), secondVersion)

	rebuilt := apply()
	testenv.Equal(t, "the blueprint was built again", rebuilt != builtOnFirst, true)
	testenv.Equal(t, "the blueprint, applied once more", apply(), rebuilt)

	kept := func() int {
		builds, _ := filepath.Glob(filepath.Join(n.DataDir(), "hypervisors", "*"))
		return len(builds)
	}
	testenv.Equal(t, "releases kept", kept(), 2)
	u.remove(running, fromSnapshot)
	must(t, u.DeleteSnapshot(t.Context(), snapshot.ID))
	testenv.Eventually(t, "only the new blueprint has files", func() bool {
		left, _ := os.ReadDir(filepath.Join(n.FilesDir(), "snapshots"))
		return len(left) == 1
	})
	must(t, n.Restart(t.Context()))
	must(t, n.AwaitReady(t.Context()))
	testenv.Equal(t, "releases kept once nothing needs the first", kept(), 1)
}

func TestCoreASandboxGetsNoRootDeviceWithAKnownFlaw(t *testing.T) {
	n := commonNode(t)
	u := newUser(t, n)
	nodes, err := u.Nodes(t.Context())
	must(t, err)
	flawed := nodes[0].VMM == chrelease.Program && chrelease.PmemFlaw(nodes[0].VMMVersion) != ""
	// The last disk is the tools disk.
	want := "/dev/pmem0 /dev/vda /dev/vdb"
	if device := testenv.RootDevice(); device == "block" || device == "auto" && flawed {
		want = "/dev/vda /dev/vdb /dev/vdc"
	}
	testenv.Equal(t, "its disks", u.sh(u.create(client.SandboxSpec{}), "shopt -s nullglob; echo /dev/pmem? /dev/vd?"), want)
}
