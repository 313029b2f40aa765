package wire

import (
	"slices"
	"strings"
)

// Port is where the agent listens, on vsock and TCP alike.
const Port = 1024

// The link between a guest and its host. It is the same in every namespace, so
// that a snapshot restores anywhere.
const (
	HostIP    = "192.0.0.1"
	GuestIP   = "192.0.0.2"
	PrefixLen = 30
)

// ModuleDir is the initramfs directory of uncompressed NN-name.ko files, which
// the agent loads in name order. The agent itself is /init.
const ModuleDir = "modules"

// Boot tells the agent how its machine is built. The writable disk is always
// /dev/vda, an ext4 filesystem that the host made.
type Boot struct {
	// RootOnPmem puts the root disk at /dev/pmem0, with DAX, and not at /dev/vdb.
	RootOnPmem bool
	// Vsock makes the agent listen on vsock, and not on TCP.
	Vsock bool
	// Tools says that the tools disk is the block device after those.
	Tools bool
}

// The dot keeps the kernel from passing these on to init's environment.
const (
	argPmem  = "warren.root=pmem"
	argBlock = "warren.root=block"
	argVsock = "warren.listen=vsock"
	argTCP   = "warren.listen=tcp"
	argTools = "warren.tools=1"
)

// Args returns the agent's part of the kernel command line.
func (b Boot) Args() string {
	root, listen := argBlock, argTCP
	if b.RootOnPmem {
		root = argPmem
	}
	if b.Vsock {
		listen = argVsock
	}
	args := []string{root, listen}
	if b.Tools {
		args = append(args, argTools)
	}
	return strings.Join(args, " ")
}

// ParseBoot finds what [Boot.Args] wrote in a kernel command line.
func ParseBoot(cmdline string) Boot {
	args := strings.Fields(cmdline)
	return Boot{RootOnPmem: slices.Contains(args, argPmem), Vsock: slices.Contains(args, argVsock), Tools: slices.Contains(args, argTools)}
}

// FatalPrefix starts the console line with which an agent gives up.
const FatalPrefix = "warren-guest: "
