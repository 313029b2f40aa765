package ownfs_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/ownfs"
)

var must = testenv.Must

// dataDir returns a configuration for an empty one, on a new filesystem.
func dataDir(t *testing.T, kind string, size int64, mode ownfs.Mode) ownfs.Config {
	t.Helper()
	dir := testenv.Filesystem(t, kind, size)
	t.Cleanup(func() { must(t, ownfs.Unmount(dir)) })
	return ownfs.Config{
		DataDir: dir, Mode: mode, Names: []string{"images", "sandboxes"},
		HasMachines: func(string) bool { return false }, Log: slog.New(slog.DiscardHandler),
	}
}

func open(t *testing.T, c ownfs.Config) string {
	t.Helper()
	dir, err := ownfs.Open(t.Context(), c)
	must(t, err)
	testenv.Equal(t, "where the files are", ownfs.Locate(c.DataDir), dir)
	return dir
}

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func run(t *testing.T, argv ...string) {
	t.Helper()
	if output, err := exec.CommandContext(t.Context(), argv[0], argv[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %v: %s", argv, err, output)
	}
}

func follow(t *testing.T, dir string) {
	t.Helper()
	space, err := ownfs.OpenSpace(dir)
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var follower sync.WaitGroup
	follower.Go(func() { space.Follow(ctx) })
	t.Cleanup(func() {
		stop()
		follower.Wait()
	})
}

func freeMiB(dir string) int64 {
	_, free, _ := capacity.DiskSpace(dir)
	return free >> 20
}

func TestOnlyANewDataDirectoryThatLacksReflinksGetsAFilesystem(t *testing.T) {
	for _, c := range []struct {
		name, kind string
		size       int64
		mode       ownfs.Mode
		old, gets  bool
	}{
		{name: "ext4", kind: "ext4", size: 10 << 30, mode: ownfs.Auto, gets: true},
		{name: "XFS", kind: "xfs", size: 10 << 30, mode: ownfs.Always},
		{name: "a small disk", kind: "ext4", size: 1 << 30, mode: ownfs.Auto},
		{name: "an older directory", kind: "ext4", size: 10 << 30, mode: ownfs.Auto, old: true},
		{name: "never", kind: "ext4", size: 10 << 30, mode: ownfs.Never},
	} {
		t.Run(c.name, func(t *testing.T) {
			config := dataDir(t, c.kind, c.size, c.mode)
			if c.old {
				write(t, filepath.Join(config.DataDir, "sandboxes/one/disk"), "kept")
				testenv.Fails(t, ownfs.Check(config.DataDir, config.Names), nil, "--own-filesystem always")
			}
			dir := open(t, config)
			reflinks, err := cowfs.Reflinks(dir)
			must(t, err)
			testenv.Equal(t, "it has its own", dir != config.DataDir, c.gets)
			testenv.Equal(t, "it has reflinks", reflinks, c.gets || c.kind == "xfs")
		})
	}
}

func TestAFilesystemThatAJailStillHasIsMountedFromTheSameDevice(t *testing.T) {
	c := dataDir(t, "ext4", 1<<30, ownfs.Always)
	dir := open(t, c)
	write(t, filepath.Join(dir, "sandboxes/disk"), "first")
	held, err := os.OpenFile(filepath.Join(dir, "sandboxes/disk"), os.O_WRONLY, 0)
	must(t, err)
	defer held.Close()
	must(t, ownfs.Unmount(c.DataDir))

	c.Mode = ownfs.Never
	testenv.Equal(t, "its place", open(t, c), dir)
	testenv.Equal(t, "its place once it is mounted", open(t, c), dir)
	_, err = held.WriteString("later")
	must(t, err)
	testenv.Equal(t, "the file", read(t, filepath.Join(dir, "sandboxes/disk")), "later")
}

func TestAMoveKeepsLinksHolesAndAttributesAndCanBeCutShort(t *testing.T) {
	c := dataDir(t, "ext4", 1<<30, ownfs.Always)
	disk, link := filepath.Join(c.DataDir, "sandboxes/one/disk"), filepath.Join(c.DataDir, "images/root")
	write(t, disk, "kept")
	write(t, filepath.Join(c.DataDir, "catalog/log"), "stays")
	must(t, errors.Join(os.Truncate(disk, 64<<20), unix.Setxattr(disk, "user.tenant", []byte("one"), 0), os.Mkdir(filepath.Dir(link), 0o700)))
	must(t, os.Link(disk, link))
	write(t, filepath.Join(c.DataDir, "files.new/v1.xfs"), "what a crash left")

	busy := c
	busy.HasMachines = func(string) bool { return true }
	_, err := ownfs.Open(t.Context(), busy)
	testenv.Fails(t, err, nil, "pause or stop")
	testenv.Equal(t, "the files' place after a refusal", ownfs.Locate(c.DataDir), c.DataDir)

	dir := open(t, c)
	moved := filepath.Join(dir, "sandboxes/one/disk")
	var st unix.Stat_t
	must(t, unix.Stat(moved, &st))
	testenv.Equal(t, "its size, names and whether it is sparse", []any{st.Size, st.Nlink, st.Blocks < 1024}, []any{int64(64 << 20), uint64(2), true})
	tenant := make([]byte, 3)
	_, err = unix.Getxattr(moved, "user.tenant", tenant)
	must(t, err)
	testenv.Equal(t, "its attribute and its start", string(tenant)+read(t, moved)[:4], "onekept")
	testenv.Equal(t, "the catalog", read(t, filepath.Join(c.DataDir, "catalog/log")), "stays")
	_, err = os.Stat(disk)
	testenv.Fails(t, err, os.ErrNotExist)
	testenv.Fails(t, os.MkdirAll(filepath.Dir(link), 0o700), unix.ENOTDIR)

	write(t, disk, "restored by hand, in the old place")
	_, err = ownfs.Open(t.Context(), c)
	testenv.Fails(t, err, warren.ErrConflict, "sandboxes is outside")
	testenv.Equal(t, "that file", read(t, disk), "restored by hand, in the old place")

	// With this mark, it is an original that a crash has left.
	write(t, filepath.Join(dir, "moved"), "")
	open(t, c)
	_, err = os.Stat(disk)
	testenv.Fails(t, err, os.ErrNotExist)
}

func TestACopyOpensWhetherOrNotItWasMountedAndALaterVersionIsRefused(t *testing.T) {
	c := dataDir(t, "ext4", 1<<30, ownfs.Always)
	write(t, filepath.Join(open(t, c), "sandboxes/disk"), "kept")
	for _, mounted := range []bool{true, false} {
		if !mounted {
			unix.Sync()
			must(t, ownfs.Unmount(c.DataDir))
		}
		copied := dataDir(t, "ext4", 2<<30, ownfs.Auto)
		run(t, "cp", "-a", c.DataDir+"/.", copied.DataDir)
		dir := open(t, copied)
		testenv.Equal(t, "the file", read(t, filepath.Join(dir, "sandboxes/disk")), "kept")
		total, _, err := capacity.DiskSpace(dir)
		must(t, err)
		testenv.Equal(t, "it is as large as its new disk", total > 3<<29, true)
		testenv.Equal(t, "it has reflinks", ownfs.Check(copied.DataDir, copied.Names) == nil, !mounted)

		copied.Mode = ownfs.Always
		testenv.Equal(t, "the file after a move", read(t, filepath.Join(open(t, copied), "sandboxes/disk")), "kept")
		must(t, ownfs.Check(copied.DataDir, copied.Names))
		follow(t, dir)
	}

	must(t, os.Rename(filepath.Join(c.DataDir, "files/v1.xfs"), filepath.Join(c.DataDir, "files/v2.xfs")))
	_, err := ownfs.Open(t.Context(), c)
	testenv.Fails(t, err, warren.ErrUnsupported, "v2.xfs")
}

func TestItTakesNoWriteThatItsDiskLacksRoomFor(t *testing.T) {
	c := dataDir(t, "ext4", 1<<30, ownfs.Always)
	dir := open(t, c)
	filler, err := os.Create(filepath.Join(c.DataDir, "another program's"))
	must(t, err)
	defer filler.Close()
	must(t, unix.Fallocate(int(filler.Fd()), 0, 0, (freeMiB(c.DataDir)-100)<<20))
	follow(t, dir)
	if free := freeMiB(dir); free < 90 || free > 100 {
		t.Fatalf("it has %d MiB free, on a disk that has 100", free)
	}

	f, err := os.Create(filepath.Join(dir, "disk"))
	must(t, err)
	chunk, written := make([]byte, 1<<20), 0
	rand.Read(chunk)
	for err == nil {
		var n int
		n, err = f.Write(chunk)
		written += n
	}
	testenv.Fails(t, err, unix.ENOSPC)
	must(t, f.Sync())
	must(t, unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
	must(t, f.Close())
	kept := read(t, f.Name())
	if written < 50<<20 || kept != string(bytes.Repeat(chunk, 200)[:written]) {
		t.Errorf("of %d bytes that it took, %d came back, or others", written, len(kept))
	}

	// Another program takes the rest, and even what ext4 keeps for root.
	free := testenv.FillDisk(t, c.DataDir)
	must(t, os.Remove(f.Name()))
	testenv.Eventually(t, "the disk has some space back", func() bool { return freeMiB(c.DataDir) > 30 && freeMiB(dir) > 30 })
	free()
	testenv.Eventually(t, "the disk has all its space back", func() bool { return freeMiB(c.DataDir) > 90 && freeMiB(dir) > 90 })
}

func TestWhatIsSyncedSurvivesAPowerCut(t *testing.T) {
	c := dataDir(t, "ext4", 1<<30, ownfs.Always)
	dir := open(t, c)
	text := string(bytes.Repeat([]byte(rand.Text()), 1<<16))
	write(t, filepath.Join(dir, "disk"), text)
	run(t, "sync", filepath.Join(dir, "disk"), dir)

	// The file beneath the ext4 has only what has reached that disk.
	after := c
	after.DataDir = t.TempDir()
	run(t, "cp", "--sparse=always", c.DataDir+".ext4", after.DataDir+".ext4")
	run(t, "mount", "-o", "loop", after.DataDir+".ext4", after.DataDir)
	defer func() {
		must(t, errors.Join(ownfs.Unmount(after.DataDir), unix.Unmount(after.DataDir, unix.MNT_DETACH)))
	}()
	testenv.Equal(t, "the file is whole", read(t, filepath.Join(open(t, after), "disk")) == text, true)
}

func TestFilesThatAreMissingOrUnreadableAreNotTakenForNone(t *testing.T) {
	c := dataDir(t, "ext4", 1<<30, ownfs.Always)
	dir := open(t, c)
	write(t, filepath.Join(dir, "sandboxes/disk"), "kept")
	copied := dataDir(t, "ext4", 1<<30, ownfs.Always)
	run(t, "cp", "-ax", c.DataDir+"/.", copied.DataDir)
	_, err := ownfs.Open(t.Context(), copied)
	testenv.Fails(t, err, warren.ErrConflict, "is empty", "other filesystems")

	const ioctlShutDown = 0x8004587d
	top, err := os.Open(dir)
	must(t, err)
	must(t, unix.IoctlSetPointerInt(int(top.Fd()), ioctlShutDown, 0))
	must(t, top.Close())
	_, err = ownfs.Open(t.Context(), c)
	testenv.Fails(t, err, unix.EIO, "umount")
	must(t, ownfs.Unmount(c.DataDir))
	testenv.Equal(t, "the file", read(t, filepath.Join(open(t, c), "sandboxes/disk")), "kept")
}
