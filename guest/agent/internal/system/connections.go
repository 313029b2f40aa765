package system

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

// Connections are a guest's to the world outside, by the names that /proc gives their sockets.
type Connections map[string]bool

// tcpTables list a network namespace's connections. The second has the IPv4 ones of programs that use IPv6 sockets for all, as Java does.
var tcpTables = []string{"/net/tcp", "/net/tcp6"}

// FindConnections returns those that are open now, in the guest's own network namespace and in those of some processes.
func FindConnections(pids []int) Connections {
	own := fmt.Sprintf("%08X", binary.NativeEndian.Uint32(netip.MustParseAddr(wire.GuestIP).AsSlice()))
	found := Connections{}
	found.add("/proc", func(local, remote string) bool {
		isAgents := strings.HasSuffix(local, fmt.Sprintf(":%04X", wire.Port))
		return strings.Contains(local, own+":") && !strings.Contains(remote, own+":") && !isAgents
	})
	ownNamespace, _ := os.Readlink("/proc/self/ns/net")
	seen := map[string]bool{ownNamespace: true, "": true}
	for _, pid := range pids {
		dir := "/proc/" + strconv.Itoa(pid)
		namespace, _ := os.Readlink(dir + "/ns/net")
		if seen[namespace] {
			continue
		}
		seen[namespace] = true
		inside := slices.Concat(networksIn("/proc"), networksIn(dir))
		found.add(dir, func(_, remote string) bool { return isOutside(remote, inside) })
	}
	return found
}

// add takes the connections that lead out, from the tables of the process whose directory is dir.
func (c Connections) add(dir string, leadsOut func(local, remote string) bool) {
	const local, remote, state, inode, listening = 1, 2, 3, 9, "0A"
	for _, name := range tcpTables {
		table, _ := os.ReadFile(dir + name)
		for line := range strings.Lines(string(table)) {
			f := strings.Fields(line)
			if len(f) > inode && f[state] != listening && f[inode] != "0" && leadsOut(f[local], f[remote]) {
				c["socket:["+f[inode]+"]"] = true
			}
		}
	}
}

// network is a range of IPv4 addresses, in the byte order of /proc.
type network struct{ address, mask uint64 }

// networksIn returns loopback, and the destinations of a process's routes other than the default one.
func networksIn(dir string) []network {
	const destination, mask = 1, 7
	networks := []network{{0x7f, 0xff}}
	table, _ := os.ReadFile(dir + "/net/route")
	for line := range strings.Lines(string(table)) {
		f := strings.Fields(line)
		if len(f) <= mask {
			continue
		}
		var n network
		n.address, _ = strconv.ParseUint(f[destination], 16, 32)
		n.mask, _ = strconv.ParseUint(f[mask], 16, 32)
		if n.mask != 0 {
			networks = append(networks, n)
		}
	}
	return networks
}

// isOutside reports whether an endpoint of a TCP table has an IPv4 address that is in none of the networks.
func isOutside(endpoint string, inside []network) bool {
	const mappedIPv4 = "0000000000000000FFFF0000"
	text, _, _ := strings.Cut(strings.TrimPrefix(endpoint, mappedIPv4), ":")
	address, err := strconv.ParseUint(text, 16, 32)
	return err == nil && len(text) == 8 && !slices.ContainsFunc(inside, func(n network) bool { return address&n.mask == n.address })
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
