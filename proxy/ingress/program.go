package ingress

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// maxKnownSockets bounds the cache of programs, which is emptied when it is full.
const maxKnownSockets = 1024

// programs finds which program on this machine is at the other end of a connection.
type programs struct {
	mu sync.Mutex
	// known has executables by socket, since finding one means reading its user's open files.
	known map[socket]string
}

// socket is the kernel's description of one.
type socket struct {
	// cookie is never used for another.
	cookie     uint64
	uid, inode uint32
}

// at returns the user and executable that hold the client's end of a TCP connection. Both outlast a restart of the program.
func (p *programs) at(client, server netip.AddrPort) (program string, found bool) {
	s, found := findSocket(client, server)
	if !found {
		return "", false
	}
	p.mu.Lock()
	executable, known := p.known[s]
	p.mu.Unlock()
	if !known {
		executable = executableOf(s)
		p.remember(s, executable)
	}
	return fmt.Sprint(s.uid, " ", executable), true
}

func (p *programs) remember(s socket, executable string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.known == nil || len(p.known) >= maxKnownSockets {
		p.known = map[socket]string{}
	}
	p.known[s] = executable
}

// socketID, diagRequest and diagReply are sock_diag(7)'s inet_diag_sockid, inet_diag_req_v2 and inet_diag_msg.
type (
	socketID struct {
		SourcePort, DestinationPort [2]byte
		Source, Destination         [16]byte
		Interface                   uint32
		Cookie                      uint64
	}
	diagRequest struct {
		Family, Protocol, Extensions, _ uint8
		States                          uint32
		ID                              socketID
	}
	diagReply struct {
		Family, State, Timer, Retransmits          uint8
		ID                                         socketID
		Expires, ReadQueue, WriteQueue, UID, Inode uint32
	}
)

// findSocket asks the kernel for the socket with these two ends.
// The netlink package's SocketGet compares only ports, which another program can copy.
func findSocket(local, remote netip.AddrPort) (socket, bool) {
	const anyState, anyCookie = 1<<32 - 1, 1<<64 - 1
	query := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: anyState, ID: socketID{Cookie: anyCookie}}
	if local.Addr().Unmap().Is4() {
		query.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(query.ID.SourcePort[:], local.Port())
	binary.BigEndian.PutUint16(query.ID.DestinationPort[:], remote.Port())
	copy(query.ID.Source[:], local.Addr().Unmap().AsSlice())
	copy(query.ID.Destination[:], remote.Addr().Unmap().AsSlice())
	encoded, err := binary.Append(nil, binary.NativeEndian, query)
	if err != nil {
		return socket{}, false
	}

	request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, 0)
	request.AddRawData(encoded)
	replies, err := request.Execute(unix.NETLINK_INET_DIAG, nl.SOCK_DIAG_BY_FAMILY)
	if err != nil || len(replies) != 1 {
		return socket{}, false
	}
	var reply diagReply
	if _, err := binary.Decode(replies[0], binary.NativeEndian, &reply); err != nil {
		return socket{}, false
	}
	// The kernel falls back on a listener, and a socket that has been closed has no inode.
	if reply.ID.DestinationPort != query.ID.DestinationPort || reply.Inode == 0 {
		return socket{}, false
	}
	return socket{cookie: reply.ID.Cookie, uid: reply.UID, inode: reply.Inode}, true
}

// executableOf returns the program that holds a socket. It is empty for one that can't be seen, as in another PID namespace.
func executableOf(s socket) string {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		var stat unix.Stat_t
		if unix.Stat(process, &stat) != nil || stat.Uid != s.uid || !holds(process, s) {
			continue
		}
		executable, _ := os.Readlink(filepath.Join(process, "exe"))
		// A browser runs on after its package is upgraded.
		return strings.TrimSuffix(executable, " (deleted)")
	}
	return ""
}

func holds(process string, s socket) bool {
	wanted := fmt.Sprintf("socket:[%d]", s.inode)
	descriptors, _ := os.ReadDir(filepath.Join(process, "fd"))
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(filepath.Join(process, "fd", descriptor.Name()))
		if target == wanted {
			return true
		}
	}
	return false
}
