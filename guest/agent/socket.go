package agent

import (
	"io"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socket is a connection from the host, which never blocks. It reads and writes without telling Go's
// scheduler, which would wake its monitor thread for each call.
type socket struct {
	io.Closer
	in, out *direction
}

func newSocket(fd int) socket {
	f := os.NewFile(uintptr(fd), "host")
	// It fails only for a nil file.
	raw, _ := f.SyscallConn()
	return socket{f, newDirection(raw.Read, unix.SYS_READ), newDirection(raw.Write, unix.SYS_WRITE)}
}

func (s socket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := s.in.transfer(p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (s socket) Write(p []byte) (done int, err error) {
	for done < len(p) && err == nil {
		var n int
		n, err = s.out.transfer(p[done:])
		done += n
	}
	return done, err
}

// direction allocates nothing as it works. The agent's new pages would
// lie among those of an upload, and keep its blocks from being freed.
type direction struct {
	whenReady func(func(fd uintptr) bool) error
	try       func(fd uintptr) bool

	// mu guards the rest, which are the argument and results of try.
	mu     sync.Mutex
	buffer []byte
	n      uintptr
	errno  syscall.Errno
}

func newDirection(whenReady func(func(fd uintptr) bool) error, call uintptr) *direction {
	d := &direction{whenReady: whenReady}
	d.try = func(fd uintptr) bool {
		for d.errno = unix.EINTR; d.errno == unix.EINTR; {
			d.n, _, d.errno = unix.RawSyscall(call, fd, uintptr(unsafe.Pointer(&d.buffer[0])), uintptr(len(d.buffer)))
		}
		return d.errno != unix.EAGAIN
	}
	return d
}

// transfer makes one read or write, once the socket is ready for it.
func (d *direction) transfer(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.buffer = p
	err := d.whenReady(d.try)
	d.buffer = nil
	switch {
	case err != nil:
		return 0, err
	case d.errno != 0:
		return 0, d.errno
	}
	return int(d.n), nil
}
