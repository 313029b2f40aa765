package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/ownfs"
)

func TestCapturesOnExt4ShareTheirDisksAndLeaveOutTheGuestsCache(t *testing.T) {
	t.Parallel()
	d := tightDisk{nodeOn(t, "ext4", 10<<30, "--default-memory", "512MiB", "--default-disk", "512MiB"), t}
	u := newUser(t, d.Node)
	parent := u.create(client.SandboxSpec{})
	want := u.sh(parent, "head -c 1M /dev/urandom >/part; for i in $(seq 20); do cat /part{,,,,,,,,,}; done >/data; sync; md5sum </part")
	syscall.Sync()
	before := d.free()
	children := u.fork(parent, 3)
	syscall.Sync()
	if added := (before - d.free()) >> 20; added > 128 {
		t.Errorf("three forks of a sandbox that has written 200 MiB took %d MiB of disk", added)
	}
	for _, sb := range append(children, parent) {
		testenv.Equal(t, "the first and last of the data", u.sh(sb, "head -c 1M /data | md5sum; tail -c 1M /data | md5sum"), want+"\n"+want)
		u.isUndamaged(sb)
	}
}

func TestLongAnOlderDataDirectoryMovesIntoAFilesystemOfItsOwn(t *testing.T) {
	n := nodeOn(t, "ext4", 10<<30, "--own-filesystem", "never")
	u := newUser(t, n)
	sb := u.create(client.SandboxSpec{})
	u.sh(sb, "echo disk >/kept; echo memory >/dev/shm/kept")
	must(t, n.Restart(t.Context(), "--own-filesystem", "auto"))
	contains(t, n.Log(), "--own-filesystem always")
	fails(t, n.Restart(t.Context(), "--own-filesystem", "always"), nil, "sandboxes are running")
	must(t, n.Restart(t.Context(), "--own-filesystem", "auto"))
	testenv.Equal(t, "where its files are", n.FilesDir(), n.DataDir())
	u.expect("POST", prefix+"/boxes/"+sb.ID+"/pause", "", 204)

	must(t, n.Restart(t.Context(), "--own-filesystem", "always"))
	storage, err := n.Admin.Storage(t.Context())
	must(t, err)
	testenv.Equal(t, "it has reflinks", storage.Reflinks, true)
	testenv.Equal(t, "the paused sandbox", u.sh(sb, "cat /kept /dev/shm/kept"), "disk\nmemory")
	_, err = os.Stat(filepath.Join(n.DataDir(), "sandboxes"))
	fails(t, err, os.ErrNotExist)

	// The machine's jail keeps the filesystem that the host lets go of.
	n.Signal(syscall.SIGKILL)
	must(t, ownfs.Unmount(n.DataDir()))
	must(t, n.Start(t.Context()))
	testenv.Equal(t, "a fork of the adopted one", u.sh(u.fork(sb, 1)[0], "cat /kept /dev/shm/kept"), "disk\nmemory")
}

func TestLongASandboxIsHeldBeforeTheDiskUnderTheNodesOwnFilesystemFills(t *testing.T) {
	d := tightDisk{nodeOn(t, "ext4", 2<<30, "--min-free-disk", "32MiB", "--own-filesystem", "always"), t}
	u := newUser(t, d.Node)
	hog := u.create(client.SandboxSpec{})
	pid := hypervisorOf(t, d.Node, hog)
	syscall.Sync()
	d.leave(diskFloor + 80<<20)
	checkFloor := d.watchFloor(diskFloor)
	u.sh(hog, "(sleep 3; "+hogLine+" && touch /done) &>/dev/null &")
	d.Signal(syscall.SIGKILL)
	testenv.Eventually(t, "the hog is held", func() bool { return isStopped(pid) || d.free() < diskFloor })
	must(t, d.Start(t.Context()))
	contains(t, u.awaitShown(hog, warren.SandboxUnreachable), "disk is full")
	syscall.Sync()
	checkFloor()

	d.makeRoom()
	u.awaitShown(hog, warren.SandboxReady)
	testenv.Equal(t, "what it wrote", u.sh(hog, "until test -e /done; do sleep 0.2; done; stat -c %s /hog"), strconv.Itoa(130<<20))
	u.isUndamaged(hog)
}

func TestLongARestoreOnAnotherHostFindsTheFilesInAFilesystemThatIsNotMounted(t *testing.T) {
	n := nodeOn(t, "ext4", 10<<30, "--name", "first")
	u := newUser(t, n)
	sb := u.create(client.SandboxSpec{})
	u.sh(sb, "echo memory >/dev/shm/kept")
	u.expect("POST", prefix+"/boxes/"+sb.ID+"/pause", "", 204)
	admin := cli{t, t.TempDir(), []string{"WARREN_DATA_DIR=" + n.DataDir()}}
	admin.ok("cluster", "backup", "catalog.backup")
	n.Signal(syscall.SIGTERM)
	must(t, ownfs.Unmount(n.DataDir()))
	for _, name := range []string{"catalog", "cluster"} {
		must(t, os.RemoveAll(filepath.Join(n.DataDir(), name)))
	}
	_, said := admin.run(0, "", "cluster", "restore", "catalog.backup")
	contains(t, said, "node first ")
	must(t, n.Start(t.Context()))
	testenv.Equal(t, "the paused sandbox", u.sh(sb, "cat /dev/shm/kept"), "memory")
}
