package ingress

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAConnectionIsTracedToItsProgramByItsWholeAddress(t *testing.T) {
	self, err := os.Executable()
	testenv.Must(t, err)
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		t.Run(address, func(t *testing.T) {
			listener, err := net.Listen("tcp", address)
			if err != nil {
				t.Skip(err)
			}
			defer listener.Close()
			conn, err := net.Dial("tcp", listener.Addr().String())
			testenv.Must(t, err)
			client, server := conn.LocalAddr().(*net.TCPAddr).AddrPort(), conn.RemoteAddr().(*net.TCPAddr).AddrPort()

			var p programs
			program, _ := p.at(client, server)
			testenv.Equal(t, "the program", program, fmt.Sprint(os.Geteuid(), " ", self))
			_, found := p.at(netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), client.Port()), server)
			testenv.Equal(t, "the same port of another address", found, false)
			_, found = p.at(server, server)
			testenv.Equal(t, "a listener", found, false)
			testenv.Must(t, conn.Close())
			_, found = p.at(client, server)
			testenv.Equal(t, "once it is closed", found, false)
		})
	}
}
