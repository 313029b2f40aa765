package vmm

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	// consoleBytes is how much of a console's log is kept.
	consoleBytes = 1 << 20
	consolePipe  = "console"
	// consoleBatch is how long output gathers in the pipe. A serial port needs far longer to fill that.
	consoleBatch = 5 * time.Millisecond
)

// Console is the path of the log of what a guest and its hypervisor print. The
// file only grows, so an offset in it stays good, but all before its last
// mebibyte is a hole.
type Console string

// Write adds to the log.
func (c Console) Write(p []byte) (int, error) {
	f, err := os.OpenFile(string(c), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	n, err := f.Write(p)
	if end, _ := f.Seek(0, io.SeekCurrent); end > consoleBytes {
		_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, end-consoleBytes)
	}
	return n, err
}

// Read returns what is kept from offset on, and the offset that follows it.
func (c Console) Read(offset int64) (data []byte, next int64, err error) {
	f, err := os.Open(string(c))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, nil
	}
	if err != nil {
		return nil, 0, err
	}
	defer f.Close()
	end, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, 0, err
	}
	start := min(max(offset, end-consoleBytes, 0), end)
	data = make([]byte, end-start)
	_, err = f.ReadAt(data, start)
	return data, end, err
}

// LastWords returns a clause that quotes what best explains a failure, if anything does.
func (c Console) LastWords() string {
	data, _, _ := c.Read(0)
	text := string(data[max(len(data)-16<<10, 0):])
	// What an earlier machine printed is no guide.
	if i := strings.LastIndex(text, NotePrefix); i >= 0 {
		_, text, _ = strings.Cut(text[i:], "\n")
	}
	lines := strings.FieldsFunc(text, unicode.IsControl)
	if i := slices.IndexFunc(lines, func(line string) bool {
		return strings.HasPrefix(line, wire.FatalPrefix) || strings.Contains(line, "] Kernel panic") || strings.Contains(line, "] reboot: ")
	}); i >= 0 {
		lines = append(fault(lines[:i]), lines[i])
	}
	words := strings.Join(lines[max(len(lines)-4, 0):], " | ")
	if words == "" {
		return ""
	}
	return "; its console ends with: " + strings.ToValidUTF8(words[:min(len(words), 800)], "?")
}

// fault returns the lines that say what a kernel's first oops was, and where.
// The panic that follows one says neither.
func fault(lines []string) (found []string) {
	for _, mark := range []string{" [#1]", "] RIP: "} {
		i := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, mark) })
		if i < 0 {
			break
		}
		found = append(found, lines[i][:min(len(lines[i]), 200)])
		lines = lines[i+1:]
	}
	return found
}

// NotePrefix starts a line that the node adds to a console's log.
const NotePrefix = "[warren] "

// openConsole starts copying from the machine's pipe to its log, and returns the
// pipe. The hypervisor holds it open for reading too, and never blocks on it,
// so the machine runs on while no node is there.
func (m *Machine) openConsole() (*os.File, error) {
	path := filepath.Join(m.dir, consolePipe)
	if err := unix.Mkfifo(path, 0o600); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, err
	}
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	m.output = os.NewFile(uintptr(fd), path)
	m.copied = make(chan struct{})
	go func() {
		defer close(m.copied)
		copyInBatches(m.console, m.output)
	}()
	return m.output, nil
}

// copyInBatches copies until a read fails. A serial port gives one byte at a time, and with a
// write for each, a guest that kept printing would take a processor that its cgroup doesn't count.
func copyInBatches(log io.Writer, pipe io.Reader) {
	buf := make([]byte, 2048)
	for {
		n, err := pipe.Read(buf)
		if err != nil {
			return
		}
		// A full disk costs the log some lines, and must not stall the guest.
		_, _ = log.Write(buf[:n])
		if n < len(buf) {
			time.Sleep(consoleBatch)
		}
	}
}
