package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

// mappedFiles returns the root and memory files that a sandbox's hypervisor maps, each as its device and inode.
func mappedFiles(t *testing.T, n *nodeproc.Node, sb warren.Sandbox) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, proc := range hypervisors(n) {
		if root, _ := os.Readlink(proc + "/root"); !strings.Contains(root, sb.ID) {
			continue
		}
		for line := range strings.Lines(readFile(t, proc+"/maps")) {
			fields := strings.Fields(line)
			if len(fields) < 6 {
				continue
			}
			if name := filepath.Base(fields[5]); name == "root" || name == "memory" {
				files[name] = fields[3] + " " + fields[4]
			}
		}
	}
	testenv.Equal(t, "the files that "+sb.Name+" maps", slices.Sorted(maps.Keys(files)), []string{"memory", "root"})
	return files
}

// mapInCommon checks which files the machines of two sandboxes both map.
func mapInCommon(t *testing.T, n *nodeproc.Node, what string, a, b warren.Sandbox, want ...string) {
	t.Helper()
	var common []string
	ofA, ofB := mappedFiles(t, n, a), mappedFiles(t, n, b)
	for _, name := range []string{"memory", "root"} {
		if ofA[name] == ofB[name] {
			common = append(common, name)
		}
	}
	testenv.Equal(t, "the files in common for "+what, common, want)
}

// userCopies lists the names that `warren df` gives to the node's copies for its users.
func userCopies(t *testing.T, n *nodeproc.Node) (names []string) {
	t.Helper()
	storage, err := n.Admin.Storage(t.Context())
	must(t, err)
	for _, item := range storage.Items {
		if item.Kind == "user-copy" {
			names = append(names, item.Name)
		}
	}
	return names
}

// readTemplates returns the manifests of a node's templates.
func readTemplates(t *testing.T, n *nodeproc.Node) (text string) {
	paths, _ := filepath.Glob(filepath.Join(n.FilesDir(), "templates/*/template.json"))
	for _, path := range paths {
		text += readFile(t, path)
	}
	return text
}

func (u *user) pauseAndResume(sb warren.Sandbox) {
	u.t.Helper()
	must(u.t, u.PauseSandbox(u.t.Context(), sb.ID))
	_, err := u.StartSandbox(u.t.Context(), sb.ID)
	must(u.t, err)
}

func TestUsersMapNoPageInCommon(t *testing.T) {
	t.Parallel()
	n := ownNode(t, t.TempDir())
	must(t, n.AwaitReady(t.Context()))
	ann, bob := newUser(t, n), newUser(t, n)
	templatesBuilt := func() int { return strings.Count(n.Log(), `"built a template"`) }

	anns := ann.create(client.SandboxSpec{})
	testenv.Equal(t, "templates built, once the node's first create is done", templatesBuilt(), 1)
	bobs := bob.create(client.SandboxSpec{})
	mapInCommon(t, n, "two users", anns, bobs)
	contains(t, strings.Join(userCopies(t, n), " "), bob.name)

	must(t, n.Restart(t.Context()))
	must(t, n.AwaitReady(t.Context()))
	second := bob.create(client.SandboxSpec{})
	mapInCommon(t, n, "one user, across a restart", bobs, second, "memory", "root")
	testenv.Equal(t, "templates built in all", templatesBuilt(), 2)

	child := bob.fork(second, 1)[0]
	mapInCommon(t, n, "a fork and another user", child, anns)
	bob.pauseAndResume(second)
	mapInCommon(t, n, "a resumed sandbox and another user", second, anns)
	testenv.Equal(t, "the roots of one user", []string{mappedFiles(t, n, child)["root"], mappedFiles(t, n, second)["root"]},
		slices.Repeat([]string{mappedFiles(t, n, bobs)["root"]}, 2))
}

func TestLongUsersShareOnlyThePagesOfASharedSnapshot(t *testing.T) {
	t.Parallel()
	n := ownNode(t, t.TempDir())
	ann, bob := newUser(t, n), newUser(t, n)
	ref := testimage.NewRegistry(t, false).Push(t, "same:1", testimage.Image(t, v1.Config{}, testimage.Gzip(t, testimage.BusyBox(t, "sh")...)))
	for _, u := range []*user{ann, bob} {
		_, err := u.snapshot(client.SnapshotSpec{Name: "same", Image: ref})
		must(t, err)
	}
	anns, bobs := ann.create(client.SandboxSpec{Snapshot: "same"}), bob.create(client.SandboxSpec{Snapshot: "same"})
	mapInCommon(t, n, "an image that both pulled", anns, bobs)

	cold := bob.create(client.SandboxSpec{Snapshot: "same", ColdBoot: true})
	mapInCommon(t, n, "a cold boot and another user", cold, anns)
	mapInCommon(t, n, "a cold boot and its own user", cold, bobs, "root")

	saved := bob.capture(bobs, client.CaptureSpec{Name: "saved", Memory: true})
	bob.restore(cold, saved.ID)
	mapInCommon(t, n, "a restore and another user", cold, anns)

	_, err := bob.ApplyBlueprint(t.Context(), warren.BlueprintSpec{Name: "served", Snapshot: "same", Pool: 1}, client.ApplyOptions{})
	must(t, err)
	bob.awaitWarm(1)
	warm := bob.create(client.SandboxSpec{Snapshot: "served"})
	mapInCommon(t, n, "a warm clone and another user", warm, anns)
	mapInCommon(t, n, "a warm clone and its own user", warm, bobs, "root")

	// The pool now holds a clone from before the share.
	bob.awaitWarm(1)
	_, err = bob.UpdateSnapshot(t.Context(), "served", client.SnapshotUpdate{Shared: new(true)})
	must(t, err)
	guest, host := ann.create(client.SandboxSpec{Snapshot: "served"}), bob.create(client.SandboxSpec{Snapshot: "served"})
	mapInCommon(t, n, "two users of a shared snapshot", guest, host, "memory", "root")
	mapInCommon(t, n, "a shared snapshot and its owner's other sandboxes", guest, bobs)

	_, err = bob.UpdateSnapshot(t.Context(), "served", client.SnapshotUpdate{Shared: new(false)})
	must(t, err)
	ann.pauseAndResume(guest)
	mapInCommon(t, n, "a resume after the snapshot was taken back", guest, host)

	ann.remove(anns, guest)
	bob.remove(bobs, cold, warm, host)
	must(t, bob.DeleteBlueprint(t.Context(), "served"))
	must(t, bob.DeleteSnapshot(t.Context(), saved.ID))
	must(t, bob.DeleteSnapshot(t.Context(), "same"))
	must(t, ann.DeleteSnapshot(t.Context(), "same"))
	testenv.Eventually(t, "the copies have gone with their snapshots", func() bool { return len(userCopies(t, n)) == 0 })
}

func TestLongUsersMapNoPageInCommonOnTheNodeThatTheyMoveTo(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	a, b := f.add("a"), f.add("b")
	f.settle()
	var moved []warren.Sandbox
	for _, u := range []*user{newUser(t, a.Node), newUser(t, a.Node)} {
		must(t, u.PrefetchOn(t.Context(), warren.DefaultSnapshot, "b"))
		contains(t, readTemplates(t, b.Node), u.name)
		sb := u.create(client.SandboxSpec{Node: "a"})
		_, err := u.MoveSandbox(t.Context(), sb.ID, "b")
		must(t, err)
		testenv.Equal(t, "a command", u.sh(sb, "echo here"), "here")
		moved = append(moved, sb)
	}
	mapInCommon(t, b.Node, "two users", moved[0], moved[1])
}

func TestUpgradeResumesSavedMemoryWithNoPageInCommon(t *testing.T) {
	old := os.Getenv("WARREN_TEST_OLD_BIN")
	if old == "" {
		t.Skip("needs WARREN_TEST_OLD_BIN; run `sudo make test-upgrade FROM=REVISION`")
	}
	n := describeNode(t, t.TempDir(), small...)
	n.Bin = old
	t.Cleanup(func() { must(t, n.Close()) })
	must(t, n.Start(t.Context()))
	ann, bob := newUser(t, n), newUser(t, n)
	anns, bobs, running := ann.create(client.SandboxSpec{}), bob.create(client.SandboxSpec{}), ann.create(client.SandboxSpec{})
	for u, sb := range map[*user]warren.Sandbox{ann: anns, bob: bobs} {
		u.sh(sb, "hostname >/dev/shm/kept")
		must(t, u.PauseSandbox(t.Context(), sb.ID))
	}

	n.Bin = testenv.Bin(t)
	must(t, n.Restart(t.Context()))
	testenv.Equal(t, "bob's memory", bob.sh(bobs, "cat /dev/shm/kept"), bobs.Name)
	testenv.Equal(t, "ann's memory", ann.sh(anns, "cat /dev/shm/kept"), anns.Name)
	mapInCommon(t, n, "two users' saved memory", anns, bobs)
	mapInCommon(t, n, "saved memory and an adopted machine", bobs, running)
	bob.pauseAndResume(bobs)
	testenv.Equal(t, "bob's memory, saved again", bob.sh(bobs, "cat /dev/shm/kept"), bobs.Name)
}
