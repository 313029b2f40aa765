package hostcheck

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestADeviceAloneIsNotKVM(t *testing.T) {
	cpuinfo := filepath.Join(t.TempDir(), "cpuinfo")
	for _, c := range []struct{ flags, device, says string }{
		{"fpu hypervisor", os.DevNull, "no hardware virtualization"},
		{"fpu vmx", cpuinfo + ".absent", "modprobe"},
		{"fpu svm", os.DevNull, "can't create a machine"},
	} {
		testenv.Must(t, os.WriteFile(cpuinfo, []byte("flags\t\t: "+c.flags+"\n"), 0o600))
		testenv.Fails(t, checkKVM(cpuinfo, c.device), nil, c.says)
	}
}

func TestKVMIsRefusedForEachCapabilityThatItLacks(t *testing.T) {
	const adjustClock, allClockFlags, onlyTSCStable = 39, 0b1110, 0b10
	answering := func(number, answer uintptr) error {
		return checkCapabilities(func(asked uintptr) uintptr {
			switch asked {
			case number:
				return answer
			case adjustClock:
				return allClockFlags
			}
			return 1
		})
	}
	testenv.Must(t, answering(adjustClock, allClockFlags))
	// This is what Linux 5.15 says.
	testenv.Fails(t, answering(adjustClock, onlyTSCStable), warren.ErrUnsupported, "KVM_CLOCK_REALTIME", "from 5.16", "linux-generic-hwe-22.04")
	for _, c := range capabilities {
		testenv.Fails(t, answering(c.number, 0), warren.ErrUnsupported, c.name)
	}
}

func TestAHostThatRunsCloudHypervisorPasses(t *testing.T) {
	if testenv.VMM() != "cloud-hypervisor" {
		t.Skip("needs KVM; run `sudo make test-lab`")
	}
	for _, check := range []func() error{KVM, Kernel, Landlock, Cgroups} {
		testenv.Must(t, check())
	}
}
