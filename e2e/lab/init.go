package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/images/assets"
)

const (
	hostTag = "host"
	// jobVariable reaches init's environment by way of the kernel's command line.
	jobVariable = "LAB_JOB"
	scratchDir  = "/run/scratch"
)

// job is what the machine is to do.
type job struct {
	Modules, Argv, Env []string
	Dir                string
	// Verdicts is where tests of hypervisors leave their results. It is writable in the machine, so that each is tested once.
	Verdicts string
	// System says that the disk holds one, which is to run the command.
	System bool
}

// writeJob leaves in dir the job, and an initramfs with this program as init.
func writeJob(dir string, a *assets.Assets, argv []string, system bool) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cwd, err := os.Getwd()
	if err != nil {
		return err
	}
	var initramfs bytes.Buffer
	if err := a.WriteInitramfs(&initramfs, self); err != nil {
		return err
	}
	// The last value of a variable wins in Go, and the first in C.
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "TMPDIR=") })
	data, err := json.Marshal(job{
		Modules: a.LabModules, Argv: argv, Env: append(env, "TMPDIR="+scratchDir), Dir: cwd, System: system,
		Verdicts: filepath.Join(a.Dir, assets.VerdictsDir),
	})
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "initramfs"), initramfs.Bytes(), 0o600); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "job"), data, 0o600)
}

// runInit is the machine's first process. It reports on the second serial port.
func runInit() {
	code, err := runJob()
	if err != nil {
		fmt.Println("lab:", err)
		code = 125
	}
	if status, err := os.OpenFile("/dev/ttyS1", os.O_WRONLY|unix.O_NOCTTY, 0); err == nil {
		_, _ = fmt.Fprintln(status, code)
		_ = unix.IoctlSetInt(int(status.Fd()), unix.TCSBRK, 1)
	}
	_ = unix.IoctlSetInt(1, unix.TCSBRK, 1)
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

func runJob() (int, error) {
	if console, err := unix.IoctlGetTermios(1, unix.TCGETS); err == nil {
		console.Oflag &^= unix.OPOST
		_ = unix.IoctlSetTermios(1, unix.TCSETS, console)
	}
	j, err := prepare()
	if err != nil {
		return 0, err
	}
	if j.System {
		return 0, bootSystem(j)
	}
	pid, err := syscall.ForkExec(j.Argv[0], j.Argv, &syscall.ProcAttr{Dir: j.Dir, Env: j.Env, Files: []uintptr{0, 1, 2}})
	for err == nil || errors.Is(err, syscall.EINTR) {
		var (
			status syscall.WaitStatus
			reaped int
		)
		reaped, err = syscall.Wait4(-1, &status, 0, nil)
		if reaped == pid {
			return status.ExitStatus() & 0xff, nil
		}
	}
	return 0, fmt.Errorf("run %s: %w", j.Argv[0], err)
}

// prepare reads the job, and gives the machine the host's files, the job's modules, a scratch disk and loopback.
func prepare() (j job, err error) {
	if err := enterHostFiles(); err != nil {
		return j, err
	}
	data, err := os.ReadFile(os.Getenv(jobVariable))
	if err != nil {
		return j, err
	}
	if err := json.Unmarshal(data, &j); err != nil {
		return j, err
	}
	for _, fs := range []struct{ kind, target string }{
		{"proc", "/proc"}, {"sysfs", "/sys"}, {"cgroup2", "/sys/fs/cgroup"},
		{"devtmpfs", "/dev"}, {"devpts", "/dev/pts"}, {"tmpfs", "/run"},
	} {
		if err := mount(fs.kind, fs.target, fs.kind, 0); err != nil {
			return j, err
		}
	}
	for _, path := range j.Modules {
		if err := loadModule(path); err != nil {
			return j, err
		}
	}
	if err := mount("tmpfs", j.Verdicts, "tmpfs", 0); err != nil {
		return j, err
	}
	if err := mount("/dev/vda", scratchDir, "ext4", 0); err != nil {
		return j, err
	}
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return j, err
	}
	err = netlink.LinkSetUp(loopback)
	return j, err
}

// enterHostFiles makes the host's files the root directory.
func enterHostFiles() error {
	if err := mount(hostTag, "/host", "virtiofs", unix.MS_RDONLY); err != nil {
		return err
	}
	if err := os.Chdir("/host"); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return err
	}
	return unix.Chroot(".")
}

func mount(source, target, kind string, flags uintptr) error {
	_ = os.Mkdir(target, 0o755)
	return os.NewSyscallError("mount "+target, unix.Mount(source, target, kind, flags, ""))
}

func loadModule(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return os.NewSyscallError("load "+path, unix.InitModule(data, ""))
}
