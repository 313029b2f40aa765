package egress

import (
	"errors"
	"io"
	"net"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/relay"
)

const (
	copyBytes = 32 << 10
	// maxSplice bounds what a connection's pipe holds while its receiver is slow.
	maxSplice = 256 << 10
)

// spliced is one side of a connection that the node only passes on. What queues up in its
// socket goes to the other's inside the kernel. It holds no pipe while it waits for more.
type spliced struct {
	relay.Conn
	from, to *stream
	// unread, if it is set, reports whether Conn has no more need to see the bytes.
	unread func() bool
}

// WriteTo copies to w, which must write to the other side's stream.
func (s spliced) WriteTo(w io.Writer) (total int64, _ error) {
	buf := make([]byte, copyBytes)
	for {
		n, err := s.Read(buf)
		total += int64(n)
		if n > 0 {
			if _, err := w.Write(buf[:n]); err != nil {
				return total, err
			}
		}
		if err == nil && n == len(buf) {
			var moved int64
			moved, err = s.spliceQueued()
			total += moved
		}
		if errors.Is(err, io.EOF) {
			return total, nil
		}
		if err != nil {
			return total, err
		}
	}
}

func (s spliced) spliceQueued() (total int64, _ error) {
	src, dst := socketOf(s.from.Conn), socketOf(s.to.Conn)
	paced := s.from.reads != nil || s.to.writes != nil
	if src == nil || dst == nil || paced || len(s.from.ahead) > 0 || s.unread != nil && !s.unread() {
		return 0, nil
	}
	for size := queued(src); size > 0; size = queued(src) {
		n, err := dst.ReadFrom(io.LimitReader(src, int64(min(size, maxSplice))))
		s.from.received.Add(n)
		s.to.sent.Add(n)
		total += n
		if err != nil || n == 0 {
			return total, err
		}
	}
	return total, nil
}

// socketOf returns nil unless the connection's bytes are those of a TCP socket.
func socketOf(conn net.Conn) *net.TCPConn {
	if thin, ok := conn.(interface{ Socket() *net.TCPConn }); ok {
		return thin.Socket()
	}
	tcp, _ := conn.(*net.TCPConn)
	return tcp
}

// queued is how much can be read with no wait. It ends at an urgent byte, which a splice can't pass.
func queued(conn *net.TCPConn) (size int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { size, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) })
	}
	return size
}
