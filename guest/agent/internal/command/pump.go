package command

import (
	"bytes"
	"errors"
	"io"
	"os"
	"syscall"
	"time"
	"unicode/utf8"
)

// maxPending is the most that an unprivileged program can leave in a pipe.
const maxPending = 1 << 20

// pump passes a command's output to record until it ends, or until f's deadline
// has passed and what was already written has been read. It then calls done.
func pump(f *os.File, raw bool, record func([]byte), done func()) {
	defer f.Close()
	var (
		text    decoder
		buf     = make([]byte, 4<<10)
		deliver = func(p []byte) {
			if len(p) > 0 {
				record(p)
			}
		}
		take = func(n int) {
			if raw {
				deliver(buf[:n])
			} else {
				deliver(text.decode(buf[:n]))
			}
			// Most commands say little, and never need a large buffer.
			if n == len(buf) && n < 64<<10 {
				buf = make([]byte, 4*n)
			}
		}
		err error
	)
	for err == nil {
		var n int
		n, err = f.Read(buf)
		take(n)
	}
	held := errors.Is(err, os.ErrDeadlineExceeded)
	if held {
		_ = f.SetReadDeadline(time.Time{})
		for left := maxPending; left > 0; {
			n := readNow(f, buf)
			if n <= 0 {
				break
			}
			take(n)
			left -= n
		}
	}
	deliver(text.flush())
	done()
	if held {
		// A background process would die of SIGPIPE if nothing read its output.
		_, _ = io.Copy(io.Discard, struct{ io.Reader }{f})
	}
}

// readNow reads what is there, without waiting.
func readNow(f *os.File, p []byte) (n int) {
	control(f, func(fd int) { n, _ = syscall.Read(fd, p) })
	return n
}

// control calls do with f's descriptor, unless f is closed.
func control(f *os.File, do func(fd int)) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { do(int(fd)) })
	}
}

// decoder turns a stream of bytes into valid UTF-8, in whole characters.
type decoder struct {
	// partial is the start of a character whose rest has not come yet.
	partial []byte
}

func (d *decoder) decode(p []byte) []byte {
	if len(d.partial) > 0 {
		p = append(d.partial, p...)
		d.partial = nil
	}
	for i := len(p) - 1; i >= max(len(p)-utf8.UTFMax+1, 0); i-- {
		if utf8.RuneStart(p[i]) {
			if !utf8.FullRune(p[i:]) {
				d.partial = bytes.Clone(p[i:])
				p = p[:i]
			}
			break
		}
	}
	return toValidUTF8(p)
}

func (d *decoder) flush() []byte { return toValidUTF8(d.partial) }

// toValidUTF8 replaces each invalid byte, so the result doesn't depend on how the stream was cut.
func toValidUTF8(p []byte) []byte {
	if utf8.Valid(p) {
		return p
	}
	valid := make([]byte, 0, 2*len(p))
	for _, r := range string(p) {
		valid = utf8.AppendRune(valid, r)
	}
	return valid
}
