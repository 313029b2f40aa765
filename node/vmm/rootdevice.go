package vmm

import "fmt"

// pmemShare bounds a pmem root as a multiple of the guest's memory. Mapping
// it costs the guest a 64th of its size.
const pmemShare = 4

// RootDevice says how a guest is given its image.
type RootDevice string

const (
	// RootAuto is [RootPmem] where that works and has no known flaw, and otherwise [RootBlock].
	RootAuto RootDevice = "auto"
	// RootPmem maps the host's page cache into the guest. An image that is too large for that goes on a block device.
	RootPmem RootDevice = "pmem"
	// RootBlock has each guest read the image into its own memory.
	RootBlock RootDevice = "block"
)

// ParseRootDevice refuses what is none.
func ParseRootDevice(name string) (RootDevice, error) {
	switch device := RootDevice(name); device {
	case RootAuto, RootPmem, RootBlock:
		return device, nil
	}
	return "", fmt.Errorf("--root-device must be auto, pmem or block, and not %q", name)
}

// On returns the device that a hypervisor's new machines get.
func (d RootDevice) On(t Traits) RootDevice {
	switch {
	case d == RootPmem, d == RootBlock:
		return d
	case t.PmemWorks && t.PmemFlaw == "":
		return RootPmem
	}
	return RootBlock
}

// Flaw describes a known flaw in a device that the machine has. It is empty if there is none.
func (m *Machine) Flaw() string {
	if !m.record.Saved.RootOnPmem {
		return ""
	}
	return m.driver.Traits().PmemFlaw
}
