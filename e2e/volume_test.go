package e2e

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func (u *user) volume(name string) warren.Volume {
	u.t.Helper()
	v, err := u.CreateVolume(u.t.Context(), client.VolumeSpec{Name: name, SizeBytes: 1 << 30})
	must(u.t, err)
	return v
}

func writing(volume string) client.SandboxSpec {
	return client.SandboxSpec{Volumes: []warren.VolumeMount{{Volume: volume, MountPath: "/data"}}}
}

func reading(volume string) client.SandboxSpec {
	spec := writing(volume)
	spec.Volumes[0].ReadOnly = true
	return spec
}

func on(node string, spec client.SandboxSpec) client.SandboxSpec {
	spec.Node = node
	return spec
}

func (u *user) fileOf(volume, path string) string {
	u.t.Helper()
	f, err := u.DownloadFromVolume(u.t.Context(), volume, path)
	must(u.t, err)
	defer f.Close()
	data, err := io.ReadAll(f)
	must(u.t, err)
	return strings.TrimSpace(string(data))
}

func (u *user) putFile(volume, path, text string) {
	u.t.Helper()
	must(u.t, u.UploadToVolume(u.t.Context(), volume, path, strings.NewReader(text), client.VolumeFileOptions{}))
}

const uncached = "echo 3 > /proc/sys/vm/drop_caches; "

func TestVolumesOutliveTheirWriterAndHoldAgainstReaders(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	u.volume("data")
	writer := u.create(writing("data"))
	u.sh(writer, "echo first > /data/file")
	_, err := u.CreateSandbox(t.Context(), writing("data"))
	fails(t, err, warren.ErrConflict, writer.Name)
	fails(t, u.DeleteVolume(t.Context(), "data"), warren.ErrConflict, writer.Name)
	_, err = newUser(t, u.node).CreateSandbox(t.Context(), reading("data"))
	fails(t, err, warren.ErrNotFound, "data")

	early := u.create(reading("data"))
	u.sh(writer, "echo second > /data/file")
	u.remove(writer)
	late := u.create(reading("data"))
	testenv.Equal(t, "what an early reader has", u.sh(early, uncached+"cat /data/file"), "first")
	testenv.Equal(t, "what a later one has", u.sh(late, "cat /data/file"), "second")

	u.sh(late, `disk=$(findmnt -no SOURCE /data); test -b $disk && ! touch /data/new && ! mount -o remount,rw /data &&
		blockdev --setrw $disk && ! dd if=/dev/zero of=$disk bs=1M count=1 oflag=direct`)
	testenv.Equal(t, "after its root tried to write", u.sh(late, uncached+"cat /data/file"), "second")
	u.remove(early)
	u.remove(late)
	must(t, u.DeleteVolume(t.Context(), "data"))
}

func TestVolumesOfAForkAreCopiesThatGoWithIt(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	u.volume("data")
	parent := u.create(writing("data"))
	recall := u.remember(parent)
	u.sh(parent, "echo before > /data/file")
	child := u.fork(parent, 1)[0]
	u.sh(child, "echo child >> /data/file")
	u.sh(parent, "echo parent >> /data/file")
	u.pauseAndResume(parent)
	recall(u)
	testenv.Equal(t, "the parent's", u.sh(parent, uncached+"cat /data/file"), "before\nparent")
	copied := child.Volumes[0].VolumeName
	testenv.Equal(t, "the child's", u.fileOf(copied, "/file"), "before\nchild")
	u.remove(child)
	_, err := u.Volume(t.Context(), copied)
	fails(t, err, warren.ErrNotFound)
}

func TestLongVolumesThroughTheSDK(t *testing.T) {
	u := newUser(t, ownNode(t, t.TempDir()))
	must(t, u.node.AwaitReady(t.Context()))
	contains(t, runSDKAs(u, nil, python(t), "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "sdk/test_volumes.py"), "1 passed")
}

func TestLongVolumesThatAreUsedAgainGetATemplateWithTheirDevices(t *testing.T) {
	n := ownNode(t, t.TempDir())
	must(t, n.AwaitReady(t.Context()))
	u := newUser(t, n)
	u.volume("data")
	u.volume("given")
	spec := writing("data")
	spec.Volumes = append(spec.Volumes, warren.VolumeMount{Volume: "given", MountPath: "/given", ReadOnly: true})
	first := u.create(writing("given"))
	u.sh(first, "echo given > /data/file")
	u.remove(first)
	for range 3 {
		u.remove(u.create(spec))
		time.Sleep(5 * time.Second)
	}
	testenv.Eventually(t, "there is a second template", func() bool { return strings.Count(n.Log(), "built a template") == 2 })

	sb := u.create(spec)
	// The kernel found both devices before it mounted the image.
	testenv.Equal(t, "its devices", u.sh(sb, "dmesg | sed '/EXT4-fs/q' | grep -c '2097153 512-byte'"), "2")
	u.sh(sb, "cp /given/file /data/ && ! mount -o remount,rw /given")
	u.pauseAndResume(sb)
	testenv.Equal(t, "a fork's files", u.sh(u.fork(sb, 1)[0], uncached+"cat /given/file /data/file"), "given\ngiven")
	u.remove(sb)
	testenv.Equal(t, "the next sandbox's", u.sh(u.create(spec), "cat /data/file"), "given")
}

func TestLongAVolumeJoinsASnapshotsMemoryAndIsNoPartOfARestore(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	u.volume("data")
	source := u.create(client.SandboxSpec{})
	pid := u.sh(source, "sleep 1000 &>/dev/null & echo $!")
	_, err := u.CaptureSnapshot(t.Context(), source.ID, client.CaptureSpec{Name: "warm", Memory: true})
	must(t, err)
	spec := writing("data")
	spec.Snapshot, spec.RunConfig.User = "warm", "nobody"
	sb := u.create(spec)
	u.sh(sb, "test -d /proc/"+pid+" && echo kept > /data/file && echo dropped > /tmp/file")
	_, err = u.CaptureSnapshot(t.Context(), sb.ID, client.CaptureSpec{Name: "refused", Memory: true})
	fails(t, err, warren.ErrInvalid, "volumes")
	_, err = u.RestoreSandbox(t.Context(), sb.ID, client.RestoreSpec{Snapshot: "warm"})
	must(t, err)
	testenv.Equal(t, "after a restore", u.sh(sb, "test -d /proc/"+pid+" && cat /data/file /tmp/file; true"), "kept")
	err = u.UploadToVolume(t.Context(), "data", "/file", strings.NewReader("x"), client.VolumeFileOptions{Exclusive: true})
	fails(t, err, warren.ErrConflict, "already exists")
}

func TestLongVolumeFilesNeedNoSandbox(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	c := u.cli()
	must(t, os.MkdirAll(filepath.Join(c.dir, "in/sub dir/empty"), 0o755))
	must(t, os.WriteFile(filepath.Join(c.dir, "in/sub dir/é.sh"), []byte("echo ran"), 0o755))
	must(t, os.Symlink("sub dir/é.sh", filepath.Join(c.dir, "in/link")))
	testenv.Equal(t, "create", c.ok("volume", "create", "data", "--size", "1GiB", "-l", "team=a"), "data")
	c.refuses(1, "data", "volume", "create", "data")
	c.ok("volume", "cp", "in", "data:/")
	contains(t, c.ok("volume", "files", "data:/in", "--depth", "3"), "/in/sub dir/empty", "0755", "symlink")
	testenv.Equal(t, "in a sandbox", c.ok("run", "-v", "data:/mnt/x", "--", "bash", "-c", "/mnt/x/in/link | tee /mnt/x/out"), "ran")
	c.ok("volume", "clone", "data", "copy")
	c.ok("volume", "rm-files", "data:/out")
	c.refuses(1, "/out", "volume", "cp", "data:/out", "-")
	testenv.Equal(t, "the clone's", c.ok("volume", "cp", "copy:/out", "-"), "ran")
	c.ok("volume", "cp", "data:/in", "back")
	script, err := os.ReadFile(filepath.Join(c.dir, "back/link"))
	must(t, err)
	testenv.Equal(t, "what came back", string(script), "echo ran")
	c.ok("volume", "update", "copy", "--description", "a copy")
	contains(t, c.ok("volume", "show", "copy"), `"description": "a copy"`)
	contains(t, c.ok("volume", "ls"), "data", "copy", "1 GiB")
	c.refuses(125, "NAME:PATH", "run", "-v", "data", "true")
	c.refuses(125, "would hide", "run", "-v", "data:/", "true")

	sb := u.create(writing("data"))
	u.sh(sb, "cd /data; echo secret > /outside; ln -s /outside absolute; ln -s ../outside up; ln -s .. parent; mkfifo pipe; mknod null c 1 3")
	leadNowhere := func(t *testing.T) {
		for _, path := range []string{"/absolute", "/up", "/parent/outside", "/../outside", "/pipe", "/null"} {
			if f, err := u.DownloadFromVolume(t.Context(), "data", path); err == nil {
				_ = f.Close()
				t.Errorf("%s can be read", path)
			}
		}
		err := u.UploadToVolume(t.Context(), "data", "/parent/outside", strings.NewReader("x"), client.VolumeFileOptions{})
		fails(t, err, warren.ErrInvalid, "leads out of the volume")
	}
	t.Run("through the writer", leadNowhere)
	u.putFile("data", "/up", "in place of the link")
	testenv.Equal(t, "the file outside", u.sh(sb, "cat /outside; ln -sf ../outside /data/up"), "secret")
	u.remove(sb)
	t.Run("through a helper", leadNowhere)
	c.ok("volume", "rm", "data", "copy")
}

func TestLongAVolumeIsADiskThatKeepsWhatWasSynced(t *testing.T) {
	n := ownNode(t, t.TempDir())
	must(t, n.AwaitReady(t.Context()))
	u := newUser(t, n)
	u.volume("data")
	sb := u.create(writing("data"))
	u.sh(sb, `cd /data; git init -q repo; cd repo; echo a > a; chmod 751 a; ln -s a soft; ln a hard; git add .
		git -c user.name=u -c user.email=u@example.test commit -qm one; git mv a b; git fsck; sync
		exec 9> lock; flock 9; ! flock -n lock true`)
	u.sh(sb, `python3 -c "
import sqlite3
db = sqlite3.connect('/data/db'); db.execute('pragma journal_mode=wal'); db.execute('pragma synchronous=full')
db.execute('create table t (n)'); db.executemany('insert into t values (?)', [(n,) for n in range(1000)]); db.commit()
import os; os._exit(0)"`)
	contains(t, u.sh(sb, "fallocate -l 2G /data/large 2>&1; rm /data/large"), "No space left")
	u.sh(sb, "echo synced | dd of=/data/last conv=fsync")

	n.Signal(syscall.SIGKILL)
	(&member{Node: n}).powerOff()
	must(t, n.Start(t.Context()))
	must(t, n.AwaitReady(t.Context()))
	reader := u.create(reading("data"))
	testenv.Equal(t, "after a power cut", u.sh(reader, "cd /data; cat last; stat -c '%a %h' repo/b; git -C repo log --format=%s"), "synced\n751 2\none")
	const count = `python3 -c "import sqlite3; print(*sqlite3.connect('/data/db').execute('select count(*) from t').fetchone())"`
	testenv.Equal(t, "the rows", u.sh(sb, count), "1000")

	u.remove(reader)
	u.remove(sb)
	must(t, u.DeleteVolume(t.Context(), "data"))
	testenv.Eventually(t, "its room is given back", func() bool {
		left, _ := filepath.Glob(filepath.Join(n.FilesDir(), "volumes/*/*"))
		return len(left) == 0
	})
}

func TestClusterVolumesFollowTheirSandboxesAndOutliveANode(t *testing.T) {
	f := newFleet(t)
	a, b, c := f.three()
	u := newUser(t, c.Node)
	u.volume("data")
	u.via(b).putFile("data", "/file", "uploaded\n")
	writer := u.create(on("a", writing("data")))
	recall := u.remember(writer)
	u.sh(writer, "echo on a >> /data/file")
	reader := u.create(on("b", reading("data")))
	testenv.Equal(t, "a reader on another node", u.sh(reader, "cat /data/file"), "uploaded\non a")
	u.remove(reader)

	_, err := u.MoveSandbox(t.Context(), writer.ID, "b")
	must(t, err)
	u.await(writer, "it has moved", func(sb warren.Sandbox) bool { return sb.Node == "b" && sb.Status == warren.SandboxReady })
	recall(u)
	u.sh(writer, "echo on b >> /data/file")
	u.remove(writer)
	testenv.Eventually(t, "the volume has a copy", func() bool {
		v, err := u.Volume(t.Context(), "data")
		return err == nil && v.Replicas > 1
	})
	b.destroy(t)
	a.awaitStatus(t, "b", warren.NodeUnreachable)
	c.awaitStatus(t, "b", warren.NodeUnreachable)
	testenv.Equal(t, "with its node gone", u.fileOf("data", "/file"), "uploaded\non a\non b")
	u.sh(u.create(writing("data")), "echo again >> /data/file")
}
