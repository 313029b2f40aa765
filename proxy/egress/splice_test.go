package egress

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// counted notes how much is read through it, and so is not spliced.
type counted struct {
	*stream
	read int
}

func (c *counted) Read(p []byte) (int, error) {
	n, err := c.stream.Read(p)
	c.read += n
	return n, err
}

func socketPair(t *testing.T) (near, far *net.TCPConn) {
	listener := listen(t)
	a, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	b, err := listener.Accept()
	must(t, err)
	t.Cleanup(func() { _, _ = a.Close(), b.Close() })
	return a.(*net.TCPConn), b.(*net.TCPConn)
}

func TestSplicedBytesArriveInOrderAndAreCounted(t *testing.T) {
	for seed := range byte(8) {
		source := rand.NewChaCha8([32]byte{seed})
		random, data := rand.New(source), make([]byte, 16<<20)
		_, _ = source.Read(data)
		sender, in := socketPair(t)
		out, receiver := socketPair(t)
		ahead, urgent, paced := random.IntN(3*copyBytes), seed%2 == 1, seed == 0
		from, to := &counted{stream: &stream{Conn: in, ahead: bytes.Clone(data[:ahead])}}, &stream{Conn: out}
		if paced {
			to.writes = newPace(t.Context(), 1<<40)
		}
		go func() {
			for rest := data[ahead:]; len(rest) > 0; {
				n, err := sender.Write(rest[:min(len(rest), 1+random.IntN(2<<20))])
				if err != nil {
					break
				}
				// An urgent byte is no part of the stream.
				if rest = rest[n:]; urgent && len(rest) < len(data)/2 {
					raw, _ := sender.SyscallConn()
					_ = raw.Write(func(fd uintptr) bool { return unix.Send(int(fd), []byte{1}, unix.MSG_OOB) == nil })
					urgent = false
				}
			}
			_ = sender.Close()
		}()
		got := make(chan []byte)
		go func() {
			all, _ := io.ReadAll(receiver)
			got <- all
		}()
		total, err := spliced{Conn: from, from: from.stream, to: to}.WriteTo(to)
		must(t, err)
		must(t, to.Close())
		testenv.Equal(t, "it is whole", bytes.Equal(<-got, data), true)
		testenv.Equal(t, "the counts", []int{int(total), int(from.received.Load()) + ahead, int(to.sent.Load())}, []int{len(data), len(data), len(data)})
		testenv.Equal(t, "some was spliced", from.read < len(data), !paced)
	}
}

func TestALongFirstLineIsNotSplicedPastItsCheck(t *testing.T) {
	r, got := newRig(t, warren.ProxyConfig{}), make(chan string)
	conn, err := r.dial(t.Context(), "", raw(t, func(conn net.Conn) {
		_, _ = io.WriteString(conn, "\n")
		data, _ := io.ReadAll(conn)
		got <- string(data)
	}))
	must(t, err)
	_, err = conn.Read(make([]byte, 1))
	must(t, err)
	_, _ = io.WriteString(conn, "\r\nGET /"+strings.Repeat("a", 4<<20)+" HTTP/1.1\r\nHost: other.test\r\n\r\n")
	_ = conn.(*net.TCPConn).CloseWrite()
	testenv.Equal(t, "the server got the Host", strings.Contains(<-got, "other.test"), false)
	testenv.Equal(t, "refusals", r.count("connection.refused name_mismatch"), 1)
}
