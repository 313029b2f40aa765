package hostcheck

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
)

// KVM returns nil only if KVM can really run guests here. The device alone
// proves nothing: some hosts offer one that is backed by no hardware, on which
// an ordinary kernel crawls and then dies, and older kernels boot guests that
// Cloud Hypervisor can never restore.
func KVM() error { return checkKVM("/proc/cpuinfo", "/dev/kvm") }

func checkKVM(cpuinfoPath, device string) error {
	cpuinfo, err := os.ReadFile(cpuinfoPath)
	if err != nil {
		return warren.Errorf(warren.ErrUnsupported, "can't tell whether the processor has virtualization: %w", err)
	}
	if !hasVirtualization(string(cpuinfo)) {
		return warren.Errorf(warren.ErrUnsupported,
			"the processor offers no hardware virtualization (no vmx or svm flag); "+
				"turn it on in the firmware, or turn on nested virtualization if this is a virtual machine")
	}
	f, err := os.OpenFile(device, os.O_RDWR, 0)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return warren.Errorf(warren.ErrUnsupported,
			"%s is missing; run `sudo modprobe kvm_intel` or `sudo modprobe kvm_amd`, or pass the device to this container", device)
	case errors.Is(err, fs.ErrPermission):
		return warren.Errorf(warren.ErrForbidden, "%w; run as root, and in a container allow the device", err)
	case err != nil:
		return warren.Errorf(warren.ErrUnsupported, "%w; see `dmesg` for what KVM says", err)
	}
	defer f.Close()
	if err := createMachine(f); err != nil {
		return warren.Errorf(warren.ErrUnsupported,
			"%s can't create a machine: %w; stop any other hypervisor, and see `dmesg`", device, err)
	}
	return checkCapabilities(func(number uintptr) uintptr { return askCapability(f, number) })
}

func createMachine(kvm *os.File) error {
	const kvmCreateVM = 0xae01
	for {
		vm, err := unix.IoctlRetInt(int(kvm.Fd()), kvmCreateVM)
		if err == nil {
			return unix.Close(vm)
		}
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func hasVirtualization(cpuinfo string) bool {
	for line := range strings.Lines(cpuinfo) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "flags" {
			flags := strings.Fields(value)
			return slices.Contains(flags, "vmx") || slices.Contains(flags, "svm")
		}
	}
	return false
}
