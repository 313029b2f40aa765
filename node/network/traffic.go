package network

import (
	"fmt"

	"github.com/prometheus/procfs"
)

// PacketsSent counts the packets that a guest has sent, given the process of its hypervisor.
func PacketsSent(pid int) (uint64, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	devices, err := process.NetDev()
	if err != nil {
		return 0, err
	}
	tap, ok := devices[TapName]
	if !ok {
		return 0, fmt.Errorf("process %d has no %s", pid, TapName)
	}
	// What the guest sends, its tap receives.
	return tap.RxPackets, nil
}
