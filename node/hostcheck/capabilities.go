package hostcheck

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
)

// capability is something that Cloud Hypervisor needs of KVM.
type capability struct {
	name   string
	number uintptr
	// flag is a bit that KVM's answer must have. Without one, any answer but zero will do.
	flag uintptr
	// since is the version of Linux that brought it, or the series for the oldest.
	since string
}

// capabilities are those of check_required_kvm_extensions, in Cloud Hypervisor's
// hypervisor/src/kvm/x86_64/mod.rs, and two that it uses without asking. The newest is
// first, so that a refusal names the version that has them all.
var capabilities = []capability{
	// Every resume and restore sets the clock with this flag, which older kernels refuse.
	{name: "KVM_CLOCK_REALTIME in KVM_CAP_ADJUST_CLOCK", number: 39, flag: 1 << 2, since: "5.16"},
	{name: "KVM_CAP_IMMEDIATE_EXIT", number: 136, since: "4.11"},
	{name: "KVM_CAP_SPLIT_IRQCHIP", number: 121, since: "4.4"},
	// Every pause tells the guest's clock.
	{name: "KVM_CAP_KVMCLOCK_CTRL", number: 76, since: "3.5"},
	{name: "KVM_CAP_TSC_DEADLINE_TIMER", number: 72, since: "3.2"},
	{name: "KVM_CAP_GET_TSC_KHZ", number: 61, since: "3.0"},
	{name: "KVM_CAP_XSAVE", number: 55, since: "2.6"},
	{name: "KVM_CAP_VCPU_EVENTS", number: 41, since: "2.6"},
	{name: "KVM_CAP_SET_IDENTITY_MAP_ADDR", number: 37, since: "2.6"},
	{name: "KVM_CAP_IOEVENTFD", number: 36, since: "2.6"},
	{name: "KVM_CAP_IRQFD", number: 32, since: "2.6"},
	{name: "KVM_CAP_IRQ_ROUTING", number: 25, since: "2.6"},
	{name: "KVM_CAP_USER_NMI", number: 22, since: "2.6"},
	{name: "KVM_CAP_MP_STATE", number: 14, since: "2.6"},
	{name: "KVM_CAP_EXT_CPUID", number: 7, since: "2.6"},
	{name: "KVM_CAP_SET_TSS_ADDR", number: 4, since: "2.6"},
	{name: "KVM_CAP_USER_MEMORY", number: 3, since: "2.6"},
	{name: "KVM_CAP_IRQCHIP", number: 0, since: "2.6"},
}

func checkCapabilities(ask func(number uintptr) uintptr) error {
	for _, c := range capabilities {
		answer := ask(c.number)
		if answer == 0 || answer&c.flag != c.flag {
			return warren.Errorf(warren.ErrUnsupported, "KVM lacks %s, which Cloud Hypervisor needs and Linux has from %s; %s",
				c.name, c.since, upgradeAdvice)
		}
	}
	return nil
}

// askCapability returns KVM's answer, which is zero for a capability that it lacks.
func askCapability(kvm *os.File, number uintptr) uintptr {
	const kvmCheckExtension = 0xae03
	answer, _, errno := unix.Syscall(unix.SYS_IOCTL, kvm.Fd(), kvmCheckExtension, number)
	if errno != 0 {
		return 0
	}
	return answer
}
