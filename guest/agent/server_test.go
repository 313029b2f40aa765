package agent

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAnAgentRefusesWhatIsNewerThanItIs(t *testing.T) {
	for name, opening := range map[string][]byte{
		"version":    wire.Append(wire.Hello{Version: wire.Version + 1}.Append(nil), wire.CallHello, nil),
		"capability": wire.Append(wire.Hello{Version: wire.Version, Capabilities: 1 << 40}.Append(nil), wire.CallHello, nil),
		"call":       wire.Append(wire.Hello{Version: wire.Version}.Append(nil), 200, nil),
	} {
		host, guest := net.Pipe()
		go (&server{machine: &machine{}}).serve(1, guest)
		_, err := host.Write(opening)
		testenv.Must(t, err)
		in := wire.NewReader(host)
		hello, err := in.Hello()
		testenv.Must(t, err)
		testenv.Equal(t, "its hello", hello, wire.Hello{Version: 1, Capabilities: 255})
		_, err = in.Next()
		testenv.Must(t, err)
		var refusal wire.Error
		testenv.Must(t, in.JSON(&refusal))
		testenv.Equal(t, "a newer "+name, refusal.Code, wire.CodeUnsupported)
		testenv.Must(t, host.Close())
	}
}

func TestOnlyTheHostMayCall(t *testing.T) {
	for peer, want := range map[unix.Sockaddr]bool{
		&unix.SockaddrVM{CID: 2}:                         true,
		&unix.SockaddrVM{CID: 1}:                         false,
		&unix.SockaddrVM{CID: 3}:                         false,
		&unix.SockaddrInet4{Addr: [4]byte{192, 0, 0, 1}}: true,
		&unix.SockaddrInet4{Addr: [4]byte{192, 0, 0, 2}}: false,
		&unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}: false,
	} {
		if isHost(peer) != want {
			t.Errorf("%+v: want %t", peer, want)
		}
	}
}
