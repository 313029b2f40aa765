package agent

import (
	"io"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socket is a connection from the host, which never blocks. It reads and writes without telling Go's scheduler, which would wake
// its monitor thread and set a timer for each call. Each of those is an exit to the host, and together they halve a stream's speed.
type socket struct {
	io.Closer
	raw syscall.RawConn
}

func newSocket(fd int) socket {
	f := os.NewFile(uintptr(fd), "host")
	// It fails only for a nil file.
	raw, _ := f.SyscallConn()
	return socket{f, raw}
}

func (s socket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := transfer(s.raw.Read, unix.SYS_READ, p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (s socket) Write(p []byte) (done int, err error) {
	for done < len(p) && err == nil {
		var n int
		n, err = transfer(s.raw.Write, unix.SYS_WRITE, p[done:])
		done += n
	}
	return done, err
}

// transfer makes one read or write, once the socket is ready for it.
func transfer(whenReady func(func(fd uintptr) bool) error, call uintptr, p []byte) (int, error) {
	var (
		n     uintptr
		errno syscall.Errno
	)
	err := whenReady(func(fd uintptr) bool {
		for errno = unix.EINTR; errno == unix.EINTR; {
			n, _, errno = unix.RawSyscall(call, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)))
		}
		return errno != unix.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, errno
	}
	return int(n), nil
}
