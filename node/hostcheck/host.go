package hostcheck

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/node/ownfs"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

// Tun checks that taps can be made.
func Tun() error {
	f, err := os.OpenFile("/dev/net/tun", os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("%w; run `sudo modprobe tun`, or pass the device to this container", err)
	}
	return f.Close()
}

// Program checks for a program that comes in the named Debian package.
func Program(name, debianPackage string) error {
	for _, place := range []string{name, "/sbin/" + name} {
		if _, err := exec.LookPath(place); err == nil {
			return nil
		}
	}
	return fmt.Errorf("%s is not installed; on Debian, run `sudo apt-get install %s`", name, debianPackage)
}

// Landlock checks that the kernel can confine a hypervisor to its own files.
func Landlock() error {
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); errno != 0 {
		return fmt.Errorf("the kernel has no Landlock (%w), which Linux has from 5.13; "+
			"boot Linux %s or later with landlock in its lsm= list", errno, MinimumLinux)
	}
	return nil
}

// Cgroups checks that machines can be given limits, by making a group that has them.
func Cgroups() error {
	group, err := jail.NewParent(fmt.Sprintf("warren-check-%d", os.Getpid()))
	defer group.RemoveIfEmpty()
	if err != nil {
		return fmt.Errorf("%w; run as root, and in a container mount /sys/fs/cgroup writable", err)
	}
	machine := group.Child("machine")
	defer machine.RemoveIfEmpty()
	if err := machine.Create(jail.Limits{MemBytes: 1 << 30, CPUMillicores: 1000, Threads: 64}); err != nil {
		return fmt.Errorf("%w; the kernel needs CONFIG_MEMCG, CONFIG_CFS_BANDWIDTH and CONFIG_CGROUP_PIDS", err)
	}
	return nil
}

// Reflinks checks that a node's disks can share blocks. Its data directory need not exist yet. names are those of its directories of files.
func Reflinks(dataDir string, names []string) error {
	dir := dataDir
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
			break
		}
		dir, names = filepath.Dir(dir), nil
	}
	if has, err := cowfs.Reflinks(dir); has || err != nil {
		return err
	}
	if err := ownfs.Check(dir, names); err != nil {
		return fmt.Errorf("%s can't share blocks, so each fork, snapshot and resume copies all the data on a sandbox's disk: %w", dataDir, err)
	}
	return nil
}

// Egress checks that a guest's connections can be handed to the node.
func Egress() error {
	ns, err := network.New(os.Geteuid())
	if err != nil {
		return err
	}
	defer ns.Close()
	sockets, err := ns.Listen()
	sockets.Close()
	if err != nil {
		return fmt.Errorf("sandboxes will have no network: %w", err)
	}
	return nil
}
