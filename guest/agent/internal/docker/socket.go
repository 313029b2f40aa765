package docker

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/agent/internal/account"
)

const (
	socketPath  = "/var/run/docker.sock"
	socketFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
)

// socket is the one that Docker's clients connect to. While the daemon runs, only that accepts them.
type socket struct {
	fd   int
	file *os.File
	raw  syscall.RawConn
}

func listen() (*socket, error) {
	if err := os.MkdirAll(filepath.Dir(socketPath), 0o755); err != nil {
		return nil, err
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|socketFlags, 0)
	if err != nil {
		return nil, err
	}
	s := &socket{fd: fd, file: os.NewFile(uintptr(fd), socketPath)}
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: socketPath}); err != nil {
		return nil, err
	}
	if err := restrict(); err != nil {
		return nil, err
	}
	if err := unix.Listen(fd, unix.SOMAXCONN); err != nil {
		return nil, err
	}
	s.raw, err = s.file.SyscallConn()
	return s, err
}

// restrict keeps the socket for root and any group named docker, since its clients can become root.
func restrict() error {
	owner, noGroup := account.Find("root:docker")
	if noGroup != nil {
		return os.Chmod(socketPath, 0o600)
	}
	if err := os.Chown(socketPath, 0, int(owner.GID)); err != nil {
		return err
	}
	return os.Chmod(socketPath, 0o660)
}

// awaitClient returns once a client is waiting, and leaves it so.
func (s *socket) awaitClient() {
	_ = s.raw.Read(func(fd uintptr) bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return ready > 0
	})
}

// answerAll sends a response to each client that is waiting, or comes within that time.
func (s *socket) answerAll(response []byte, within time.Duration) {
	for deadline := time.Now().Add(within); time.Now().Before(deadline); {
		fd, _, err := unix.Accept4(s.fd, socketFlags)
		if err != nil {
			time.Sleep(20 * time.Millisecond)
			continue
		}
		client := os.NewFile(uintptr(fd), "client")
		_ = client.SetDeadline(time.Now().Add(time.Second))
		// A client takes a response that comes before its request for a fault.
		_, _ = client.Read(make([]byte, 4096))
		_, _ = client.Write(response)
		_ = client.Close()
	}
}

// KeepsWaiting pings the daemon, which starts it, and reports whether that gets neither an answer nor an error within the time.
func KeepsWaiting(limit time.Duration) bool {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|socketFlags, 0)
	if err != nil {
		return false
	}
	conn := os.NewFile(uintptr(fd), socketPath)
	defer conn.Close()
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: socketPath}); err != nil {
		return false
	}
	_, _ = conn.WriteString("HEAD /_ping HTTP/1.0\r\n\r\n")
	_ = conn.SetReadDeadline(time.Now().Add(limit))
	_, err = conn.Read(make([]byte, 1))
	return errors.Is(err, os.ErrDeadlineExceeded)
}
