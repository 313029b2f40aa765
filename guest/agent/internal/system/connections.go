package system

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

// Connections are a guest's to the world outside, by the names that /proc gives their sockets.
type Connections map[string]bool

// FindConnections returns those that are open now.
func FindConnections() Connections {
	own := fmt.Sprintf("%08X", binary.NativeEndian.Uint32(netip.MustParseAddr(wire.GuestIP).AsSlice()))
	const local, remote, state, inode, listening = 1, 2, 3, 9, "0A"
	found := Connections{}
	// The second has the IPv4 connections of programs that use IPv6 sockets for all, as Java does.
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(path)
		for line := range strings.Lines(string(table)) {
			f := strings.Fields(line)
			if len(f) > inode && f[state] != listening && f[inode] != "0" && strings.Contains(f[local], own+":") &&
				!strings.Contains(f[remote], own+":") && !strings.HasSuffix(f[local], fmt.Sprintf(":%04X", wire.Port)) {
				found["socket:["+f[inode]+"]"] = true
			}
		}
	}
	return found
}

// Reset aborts them. In a clone they lead nowhere, and whoever reads one would wait for ever.
func (c Connections) Reset() {
	if len(c) == 0 {
		return
	}
	paths, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, path := range paths {
		if name, _ := os.Readlink(path); c[name] {
			parts := strings.Split(path, "/")
			pid, _ := strconv.Atoi(parts[2])
			fd, _ := strconv.Atoi(parts[4])
			c[name] = !disconnect(pid, fd)
		}
	}
}

// disconnect connects another process's socket to no address, which is how TCP is told to abort.
func disconnect(pid, fd int) bool {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false
	}
	defer unix.Close(process)
	socket, err := unix.PidfdGetfd(process, fd, 0)
	if err != nil {
		return false
	}
	defer unix.Close(socket)
	nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	_, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(socket), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere))
	return errno == 0
}
