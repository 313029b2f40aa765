package cluster

import (
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/cluster/peer"
)

// System is what a node's part in a cluster takes from the operating system.
// A nil field means the real thing, so only a simulation sets any.
type System struct {
	// Listen opens the port for other nodes. The listener's address is a [*net.TCPAddr].
	Listen func(network, address string) (net.Listener, error)
	// Dial connects to another node's port.
	Dial peer.DialFunc
	// SinceBoot is the clock that leases run on.
	SinceBoot func() time.Duration
}

func (s System) withDefaults() System {
	if s.Listen == nil {
		s.Listen = net.Listen
	}
	if s.Dial == nil {
		s.Dial = new(net.Dialer).DialContext
	}
	if s.SinceBoot == nil {
		s.SinceBoot = sinceBoot
	}
	return s
}

// sinceBoot reads a clock that goes on while the machine is suspended, which Go's own does not.
func sinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	return time.Duration(now.Nano())
}
