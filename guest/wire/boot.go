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

// Root says where a guest finds its image.
type Root string

const (
	// RootOnBlock is a flattened disk at /dev/vdb.
	RootOnBlock Root = "block"
	// RootOnPmem is a flattened disk at /dev/pmem0, with DAX.
	RootOnPmem Root = "pmem"
	// RootPacked is a packed root and its packs, on devices of either kind that have their labels.
	RootPacked Root = "packed"
	// RootLater is [RootPacked] once the host has made a [CallMountRoot]. Until then the guest is blank, and takes only that,
	// [CallHello], and the [CallAfterRestore] that makes it a helper.
	RootLater Root = "later"
)

// Boot tells the agent how its machine is built. The writable disk is always
// /dev/vda, an ext4 filesystem that the host made.
type Boot struct {
	Root Root
	// Vsock makes the agent listen on vsock, and not on TCP.
	Vsock bool
	// Tools says that there is a tools disk. It is /dev/vdc with [RootOnBlock], and otherwise /dev/vdb.
	Tools bool
	// Rescan says that nothing announces the devices of a [RootLater], so the guest must look for them.
	Rescan bool
}

// The dot keeps the kernel from passing these on to init's environment.
const (
	argRoot   = "warren.root="
	argVsock  = "warren.listen=vsock"
	argTCP    = "warren.listen=tcp"
	argTools  = "warren.tools=1"
	argRescan = "warren.rescan=1"
)

// Args returns the agent's part of the kernel command line.
func (b Boot) Args() string {
	listen := argTCP
	if b.Vsock {
		listen = argVsock
	}
	args := []string{argRoot + string(b.Root), listen}
	if b.Tools {
		args = append(args, argTools)
	}
	if b.Rescan {
		args = append(args, argRescan)
	}
	return strings.Join(args, " ")
}

// ParseBoot finds what [Boot.Args] wrote in a kernel command line.
func ParseBoot(cmdline string) Boot {
	args := strings.Fields(cmdline)
	b := Boot{Vsock: slices.Contains(args, argVsock), Tools: slices.Contains(args, argTools), Rescan: slices.Contains(args, argRescan)}
	for _, arg := range args {
		if root, ok := strings.CutPrefix(arg, argRoot); ok {
			b.Root = Root(root)
		}
	}
	return b
}

// FatalPrefix starts the console line with which an agent gives up.
const FatalPrefix = "warren-guest: "
