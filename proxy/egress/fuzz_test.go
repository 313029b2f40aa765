package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"slices"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

// trickle is a guest that sends its bytes a few at a time, and keeps what it is sent.
type trickle struct {
	net.Conn
	data, heard []byte
	piece       int
}

func (c *trickle) Read(p []byte) (int, error) {
	n := copy(p[:min(len(p), c.piece)], c.data)
	if c.data = c.data[n:]; n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (c *trickle) Write(p []byte) (int, error) {
	c.heard = append(c.heard, p...)
	return len(p), nil
}

func FuzzSniff(f *testing.F) {
	client := &trickle{}
	_ = tls.Client(client, &tls.Config{ServerName: "a.test", NextProtos: []string{"h2"}, CurvePreferences: []tls.CurveID{tls.X25519}}).Handshake()
	for _, seed := range []string{string(client.heard), "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n", "get http://a.test/ HTTP/1.0\n\n", "SSH-2.0-x\r\n", "\x15\x03\x01\x00\x02\x01\x5a" + string(client.heard)} {
		f.Add([]byte(seed), uint8(0), uint16(8443))
		f.Add([]byte(seed), uint8(200), uint16(portHTTPS))
	}
	f.Fuzz(func(t *testing.T, sent []byte, piece uint8, port uint16) {
		guest := &trickle{data: sent, piece: int(piece) + 1}
		s := &stream{Conn: guest}
		_ = s.begun()
		o, err := sniff(s, port)
		passed, _ := io.ReadAll(s)
		if !bytes.Equal(passed, sent) || len(guest.heard) > 0 {
			t.Fatalf("%q is passed on, and the guest is sent %q", passed, guest.heard)
		} else if err != nil {
			return
		}

		// Whatever a server would take a host's name from must not pass unread.
		_ = tls.Server(&trickle{data: sent, piece: len(sent)}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			testenv.Equal(t, "what a hello shows", []string{o.protocol, o.serverName}, []string{protocolTLS, hello.ServerName})
			return nil, errHello
		}}).Handshake()
		if _, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(sent))); err == nil && o.protocol == protocolTCP {
			if line := new(firstLine); !slices.ContainsFunc(slices.Collect(slices.Chunk(sent, guest.piece)), line.isRequest) {
				t.Error("a request passes as another protocol")
			}
		}
	})
}
