// Command lab runs a command in an emulated machine that has a working /dev/kvm,
// so that the real Cloud Hypervisor can be tested on a host without one. The
// machine sees the host's files, read-only, and has no network. Where the host
// has KVM, lab runs the command directly.
//
//	lab --assets-dir DIR [--system DISK] -- COMMAND [ARG...]
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/node/hostcheck"
)

// systemArgs start the job under systemd, and no login: with no udev, that would wait for its terminal.
const systemArgs = "systemd.wants=lab-job.service systemd.mask=serial-getty@ttyS0.service "

func main() {
	if os.Getpid() == 1 && os.Args[0] == "/init" {
		runInit()
	}
	assetsDir := flag.String("assets-dir", assets.DefaultDir, "a directory that `warren setup` has filled")
	memory := flag.String("memory", "6G", "the machine's memory")
	system := flag.String("system", "", "boot systemd from this ext4 `disk`, run the command with the host's files at /host, and shut down")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code, err := run(ctx, *assetsDir, *memory, *system, flag.Args())
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		code = 125
	}
	os.Exit(code)
}

func run(ctx context.Context, assetsDir, memory, system string, argv []string) (code int, err error) {
	if len(argv) == 0 {
		return 0, errors.New("name a command to run")
	}
	if argv[0], err = exec.LookPath(argv[0]); err != nil {
		return 0, err
	}
	if system == "" && hostcheck.KVM() == nil {
		return 0, syscall.Exec(argv[0], argv, os.Environ())
	}
	a, err := assets.Load(assetsDir)
	if err != nil {
		return 0, err
	}
	// The tuned kernel can't be a host.
	a = cmp.Or(a.Stock, a)
	dir, err := os.MkdirTemp("", "warren-lab-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	in := func(name string) string { return filepath.Join(dir, name) }
	if system == "" {
		if err := cowfs.NewDisk(ctx, in("scratch"), 64<<30); err != nil {
			return 0, err
		}
	}
	if err := writeJob(dir, a, argv, system != ""); err != nil {
		return 0, err
	}
	stopSharing, err := shareRoot(ctx, in("fs.sock"))
	if err != nil {
		return 0, err
	}
	defer stopSharing()

	// With cmpxchg16b, QEMU's emulation can give the kernel wrong flags, and so a double fault.
	const steadyArgs = "no_timer_check mitigations=off clearcpuid=cx16 "
	kernelArgs := "console=ttyS0 quiet panic=-1 loglevel=3 " + steadyArgs + systemArgs + jobVariable + "=" + in("job")
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64",
		// A second emulated processor can run kernel code that the first is patching,
		// as KVM does for each new machine, and the kernel then crashes.
		"-M", "q35,memory-backend=ram", "-accel", "tcg", "-cpu", "max,la57=off", "-smp", "1", "-m", memory,
		"-object", "memory-backend-memfd,id=ram,share=on,size="+memory,
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
		"-kernel", a.Kernel, "-initrd", in("initramfs"), "-append", kernelArgs,
		"-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console", "-serial", "file:"+in("status"),
		"-chardev", "socket,id=fs,path="+in("fs.sock"), "-device", "vhost-user-fs-pci,chardev=fs,tag="+hostTag,
		"-drive", "if=virtio,format=raw,cache=unsafe,discard=unmap,file="+cmp.Or(system, in("scratch")))
	// A pipe, because QEMU would leave a terminal non-blocking.
	qemu.Stdout = struct{ io.Writer }{os.Stdout}
	qemu.Stderr = os.Stderr
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	console, err := qemu.StdinPipe()
	if err != nil {
		return 0, err
	}
	go keepAwake(console)
	if err := qemu.Run(); err != nil {
		return 0, fmt.Errorf("run QEMU: %w", errors.Join(context.Cause(ctx), err))
	}
	status, _ := os.ReadFile(in("status"))
	if code, err = strconv.Atoi(strings.TrimSpace(string(status))); err != nil {
		return 0, errors.New("the machine ended before the command did")
	}
	return code, nil
}

// keepAwake interrupts the machine until it ends. While that runs guests, it can miss its timer's
// interrupt, and then sleeps until any other comes. A terminal swallows this byte.
func keepAwake(console io.Writer) {
	const xon = 0x11
	for range time.Tick(200 * time.Millisecond) {
		if _, err := console.Write([]byte{xon}); err != nil {
			return
		}
	}
}

// shareRoot serves the host's files on a socket.
func shareRoot(ctx context.Context, socket string) (stop func(), err error) {
	var daemon *exec.Cmd
	for _, path := range []string{"/usr/lib/qemu/virtiofsd", "/usr/libexec/virtiofsd"} {
		if _, err := os.Stat(path); err == nil {
			daemon = exec.CommandContext(ctx, path, "--socket-path="+socket, "-o", "source=/", "-o", "sandbox=chroot", "-o", "cache=always")
		}
	}
	if daemon == nil {
		return nil, errors.New("virtiofsd is missing; install it, or qemu-system-common on Debian 12")
	}
	var output strings.Builder
	daemon.Stderr = &output
	daemon.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := daemon.Start(); err != nil {
		return nil, err
	}
	stop = func() {
		_ = daemon.Process.Kill()
		_ = daemon.Wait()
	}
	for range 1000 {
		time.Sleep(10 * time.Millisecond)
		if _, err := os.Stat(socket); err == nil {
			return stop, nil
		}
	}
	stop()
	return nil, fmt.Errorf("virtiofsd didn't start: %s", &output)
}
