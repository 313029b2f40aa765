package mounts

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// maxAnswerBytes bounds the body of an answer.
const maxAnswerBytes = 32 << 20

// request makes one HTTP/1.0 request. Package net/http would make the agent, which every guest has in its memory, twice as large.
func request(family int, to unix.Sockaddr, method, path, body string, limit time.Duration) (status int, answer string, _ error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return 0, "", err
	}
	conn := os.NewFile(uintptr(fd), "connection")
	defer conn.Close()
	// The write waits for the connection.
	if err := unix.Connect(fd, to); err != nil && err != unix.EINPROGRESS {
		return 0, "", err
	}
	_ = conn.SetDeadline(time.Now().Add(limit))
	const format = "%s %s HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
	if _, err := fmt.Fprintf(conn, format, method, path, len(body), body); err != nil {
		return 0, "", err
	}
	whole, err := io.ReadAll(io.LimitReader(conn, maxAnswerBytes))
	if err != nil {
		return 0, "", err
	}
	head, answer, _ := strings.Cut(string(whole), "\r\n\r\n")
	var version string
	_, err = fmt.Sscan(head, &version, &status)
	return status, answer, err
}
