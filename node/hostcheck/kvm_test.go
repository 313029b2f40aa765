package hostcheck

import (
	"os"
	"path/filepath"
	"testing"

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
