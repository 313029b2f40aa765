package e2e

import (
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestWhatADistributionProvidesIsThere(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	sb := u.create(client.SandboxSpec{MemBytes: 512 << 20})
	for _, c := range []struct{ what, line, want string }{
		{"the user of commands", "id -un; echo $SHELL", "root\n/bin/bash"},
		{"an ordinary user with sudo", `su user -c 'id -u; sudo sh -c "id -u; echo \$SSL_CERT_FILE"'`, "1000\n0\n/etc/ssl/certs/ca-certificates.crt"},
		{"a compiler", `cd /tmp; echo 'int main() { return 42; }' >a.c; make -s a; ./a; echo $?; patch --version >/dev/null`, "42"},
		{"watches", `perl -e 'my $fd = syscall(253); mkdir "/dev/shm/w"; for (1..20000) {
			my $dir = "/dev/shm/w/$_"; mkdir $dir; syscall(254, $fd, $dir, 2) > 0 or die "$_: $!" } print "all"'`, "all"},
		{"limits", "sysctl -n vm.max_map_count kernel.pid_max net.unix.max_dgram_qlen", "1048576\n4194304\n512"},
		{"locked memory", "echo $(($(ulimit -l) > 32768))", "1"},
		{"the kernel's interfaces", "stat -fc %T /sys/fs/bpf /sys/fs/fuse/connections", "bpf_fs\nfusectl"},
		{"time zones", "TZ=Asia/Tokyo date -d @0 +%H; readlink /etc/localtime", "09\n/usr/share/zoneinfo/Etc/UTC"},
		{"devices that load their modules", "stat -c '%a %G' /dev/fuse /dev/net/tun /dev/tty; su user -c ': </dev/fuse </dev/net/tun'", "666 root\n666 root\n666 tty"},
		{"/etc/mtab", "grep -c '^proc /proc ' /etc/mtab; findmnt -no PROPAGATION /", "1\nshared"},
		{"overlays", `for top in /var/lib/docker /var/lib/ext4; do
			cd $top; mkdir upper work merged; mount -t overlay o -o lowerdir=/etc,upperdir=upper,workdir=work merged
			echo $top >merged/new; umount merged; cat upper/new; done`, "/var/lib/docker\n/var/lib/ext4"},
		{"a loop device", "cd /tmp; truncate -s 8M fs; mkfs.ext2 -q fs; mount -o loop fs /mnt && ls /mnt && umount /mnt", "lost+found"},
		{"a place for the kernel's headers", "cd /lib/modules/$(uname -r); ln -s /usr/src build; ls -d build modules.dep", "build\nmodules.dep"},
		{"swap", `fallocate -l 32M /swapfile; chmod 600 /swapfile; mkswap -q /swapfile
			swapon /swapfile && swapon --show=NAME --noheadings && swapoff -a && rm /swapfile`, "/swapfile"},
	} {
		t.Run(c.what, func(t *testing.T) { testenv.Equal(t, c.what, u.in(t).sh(sb, c.line), c.want) })
	}

	t.Run("a terminal", func(t *testing.T) {
		result, err := u.Run(t.Context(), sb.ID, client.Command{Line: "echo $TERM $COLORTERM $LANG; stty -a | grep -o '.iutf8'", Terminal: &client.TerminalSize{Cols: 80, Rows: 24}})
		must(t, err)
		testenv.Equal(t, "its settings", strings.Fields(result.Stdout), []string{"xterm-256color", "truecolor", "C.UTF-8", "iutf8"})
	})

	t.Run("an upload keeps a file's attributes", func(t *testing.T) {
		u := u.in(t)
		const attributes = `perl -e '($file, $name) = ("/tmp/a", "user.note"); $value = " " x 4; syscall(191, $file, $name, $value, 4); print $value'`
		u.sh(sb, `perl -e '($file, $name, $value) = ("/tmp/a", "user.note", "kept"); exit !!syscall(188, $file, $name, $value, 4, 0)'`)
		must(t, u.Upload(t.Context(), sb.ID, "/tmp/a", strings.NewReader("new "), client.UploadOptions{}))
		testenv.Equal(t, "its contents and attribute", u.sh(sb, "cat /tmp/a; "+attributes), "new kept")
	})

	t.Run("a user's upload keeps no capability", func(t *testing.T) {
		u := u.in(t)
		const file = `($file, $name, $value) = ("/tmp/a", "security.capability", pack("L5", 0x2000001, 128, 0, 0, 0));`
		u.sh(sb, `chown user /tmp/a; perl -e '`+file+`exit !!syscall(188, $file, $name, $value, 20, 0)'`)
		runAs := func(name string) {
			_, err := u.UpdateSandbox(t.Context(), sb.ID, client.SandboxUpdate{RunConfig: warren.RunConfig{User: name}})
			must(t, err)
		}
		runAs("user")
		must(t, u.Upload(t.Context(), sb.ID, "/tmp/a", strings.NewReader("own "), client.UploadOptions{}))
		runAs("root")
		testenv.Equal(t, "its contents, and the attribute's size", u.sh(sb, `cat /tmp/a; perl -e '`+file+`print syscall(191, $file, $name, $value, 20)'`), "own -1")
	})

	t.Run("a FUSE mount that is in use forks", func(t *testing.T) {
		u := u.in(t)
		must(t, u.Upload(t.Context(), sb.ID, "/tmp/slowfs", strings.NewReader(slowFilesystem), client.UploadOptions{}))
		const awaitAnswer = "rm -f /tmp/answered; until [ -e /tmp/answered ]; do sleep 0.2; done; echo answered"
		u.sh(sb, `mkdir /fuse; exec 7<>/dev/fuse; mount -i -t fuse -o fd=7,rootmode=40000,user_id=0,group_id=0 slow /fuse
			setsid perl /tmp/slowfs &>/dev/null &
			exec 7>&-; setsid perl -e 'while (1) { stat "/fuse/file"; open F, ">/tmp/answered" }' &>/dev/null &
			`+awaitAnswer)
		child := u.fork(sb, 1)[0]
		testenv.Equal(t, "its server", u.sh(child, awaitAnswer+"; grep -c /workload/ /proc/$(pgrep -f '^perl /tmp/slowfs')/cgroup"), "answered\n1")
		u.sh(sb, "pkill perl; umount -l /fuse")
	})

	t.Run("Docker's socket is not for other users", func(t *testing.T) {
		line := "curl -sS --unix-socket /var/run/docker.sock http://docker/_ping"
		result, err := u.Run(t.Context(), sb.ID, client.Command{Line: line, RunConfig: warren.RunConfig{User: "4321"}})
		must(t, err)
		testenv.Equal(t, "curl's exit code, and the daemons", []any{result.ExitCode, u.in(t).sh(sb, "pgrep -c dockerd; true")}, []any{7, "0"})
	})

	t.Run("files that bypass the overlay, and those of a loop device, outlast a boot", func(t *testing.T) {
		u := u.in(t)
		u.sh(sb, "mount -o loop /tmp/fs /mnt; echo looped >/mnt/file")
		must(t, u.StopSandbox(t.Context(), sb.ID))
		testenv.Equal(t, "the files", u.sh(sb, "mount -o loop /tmp/fs /mnt; cat /var/lib/docker/upper/new /mnt/file"), "/var/lib/docker\nlooped")
	})
}

// slowFilesystem serves FUSE on descriptor 7. It takes a second to say that it has no such file, and ignores interrupts.
const slowFilesystem = `open D, "+<&=7";
while (sysread D, $request, 1 << 20) {
	($op, $id) = unpack "x4 L Q", $request;
	if ($op == 26) { syswrite D, pack "L l Q L4 x4 L", 40, 0, $id, 7, 22, 0, 0, 4096 }
	if ($op == 1) { sleep 1; syswrite D, pack "L l Q", 16, -2, $id }
}`
