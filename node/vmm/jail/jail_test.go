package jail_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
	"github.com/warren-sandbox/warren/node/hostcheck"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

func TestAJailedProgramHasOnlyItsOwnDirectory(t *testing.T) {
	testenv.Root(t)
	if err := hostcheck.Landlock(); err != nil {
		t.Skip(err)
	}
	const uid = 0x6fff_0000
	dir := t.TempDir()
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "shared"), nil, 0o444))
	testenv.Must(t, os.Chown(dir, uid, uid))
	ns, err := network.New(uid)
	testenv.Must(t, err)
	defer ns.Close()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	testenv.Must(t, err)
	defer output.Close()

	p, err := jail.Start(jail.Spec{
		Path: testimage.Program(t, "busybox"), Dir: dir, Mountpoint: t.TempDir(), UID: uid, Network: ns, Output: output,
		Args: []string{"sh", "-c", `
			try() { name=$1; shift; ("$@") >/dev/null 2>&1 && echo "$name: allowed" || echo "$name: denied"; }
			write() { echo x >"$1"; }
			echo "pid $$"
			try "own file" write mine
			try "shared file" write shared
			try "host file" test -e /etc/passwd
			try "listing" /bin/busybox ls /
			try "own listing" /bin/busybox ls .
			try "link" /bin/busybox ln -s / out
			try "namespace" /bin/busybox unshare -U /bin/busybox true`},
	})
	testenv.Must(t, err)
	defer p.Release()
	<-p.Done()
	said, _ := os.ReadFile(output.Name())
	testenv.Equal(t, "what it could do", string(said),
		"pid 1\nown file: allowed\nshared file: denied\nhost file: denied\nlisting: denied\nown listing: allowed\nlink: denied\nnamespace: denied\n")
	_, err = jail.Find(p.Identity)
	testenv.Fails(t, err, jail.ErrGone)
}

func TestAJailedProgramsScratchIsBoundedAndTakesNoDisk(t *testing.T) {
	testenv.Root(t)
	const uid = 0x6fff_0001
	dir := t.TempDir()
	testenv.Must(t, os.Chmod(dir, 0o755))
	testenv.Must(t, os.Mkdir(filepath.Join(dir, "state"), 0o755))
	ns, err := network.New(uid)
	testenv.Must(t, err)
	defer ns.Close()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	testenv.Must(t, err)
	defer output.Close()
	p, err := jail.Start(jail.Spec{
		Path: testimage.Program(t, "busybox"), Dir: dir, Mountpoint: t.TempDir(), UID: uid, Network: ns, Output: output, Lenient: true,
		Args: []string{"sh", "-c", `
			until test -w state; do /bin/busybox sleep 0.05; done
			/bin/busybox head -c 3000000 /dev/urandom >state/large`},
	})
	testenv.Must(t, err)
	defer p.Release()
	defer p.Signal(syscall.SIGKILL)

	scratch, err := p.MountScratch("state", uid, 1<<20)
	testenv.Must(t, err)
	defer scratch.Close()
	<-p.Done()
	written, err := os.Stat(filepath.Join(scratch.WorkDir(), "state", "large"))
	testenv.Must(t, err)
	testenv.Equal(t, "what it could write", written.Size(), int64(1<<20))
	onDisk, err := os.ReadDir(filepath.Join(dir, "state"))
	testenv.Must(t, err)
	testenv.Equal(t, "files on the disk", len(onDisk), 0)
}
