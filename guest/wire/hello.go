package wire

import (
	"encoding/binary"
	"errors"
	"io"
)

// Version is the newest version of the protocol.
const Version = 1

// Capabilities is a set of things that an agent can do.
type Capabilities uint64

// The capabilities. Whatever an older agent must refuse, and not ignore, gets a new one.
const (
	CapMachine  Capabilities = 1 << iota // freeze, thaw, after-restore and shutdown
	CapExec                              // commands and activity
	CapFiles                             // open, upload, glob and grep
	CapPorts                             // dial
	CapStartup                           // the startup command of an identity
	CapStorage                           // volumes and mounts
	CapLogin                             // logins, commands by pid or tag, and the calls of entries.go
	CapHoldFree                          // holding free memory
)

// Hello opens each direction of a connection. Neither end waits for the other's.
type Hello struct {
	// Version is, from the host, the one that the call is written in, and from
	// the guest, the newest that it speaks.
	Version uint16
	// Capabilities is, from the host, what the call needs, and from the guest,
	// what it has.
	Capabilities Capabilities
}

// Append adds h's frame to b.
func (h Hello) Append(b []byte) []byte {
	p := binary.BigEndian.AppendUint16(make([]byte, 0, 10), h.Version)
	return Append(b, TypeHello, binary.BigEndian.AppendUint64(p, uint64(h.Capabilities)))
}

// Hello reads the frame that opens a connection. A later version's may be longer.
func (r *Reader) Hello() (Hello, error) {
	t, err := r.Next()
	if err != nil {
		return Hello{}, err
	}
	var p [10]byte
	if t != TypeHello || r.Len() < len(p) {
		return Hello{}, errors.New("the connection didn't open with a hello")
	}
	if _, err := io.ReadFull(r, p[:]); err != nil {
		return Hello{}, err
	}
	return Hello{binary.BigEndian.Uint16(p[:]), Capabilities(binary.BigEndian.Uint64(p[2:]))}, nil
}
