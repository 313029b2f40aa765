package clone

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const pageSize = 4096

// The bits of an entry in /proc/PID/pagemap.
const (
	pagePresent = 1 << 63
	pageSwapped = 1 << 62
	pageOfFile  = 1 << 61
)

// span is a range of a process's addresses.
type span struct{ start, end uint64 }

func (s span) size() uint64 { return s.end - s.start }

// usedSpans returns the parts of a mapping that the process has touched. Reading or writing
// the rest would cost memory, and runtimes reserve far more than they use.
func usedSpans(pid int, m mapping) (spans []span, _ error) {
	if m.pages*pageSize == m.size() {
		return []span{m.span}, nil
	}
	pagemap, err := os.Open(procPath(pid, "pagemap"))
	if err != nil {
		return nil, err
	}
	defer pagemap.Close()
	const entrySize = 8
	buf := make([]byte, min(m.size()/pageSize, 4096)*entrySize)
	for address := m.start; address < m.end; {
		entries := buf[:min(uint64(len(buf)), (m.end-address)/pageSize*entrySize)]
		_, err := pagemap.ReadAt(entries, int64(address/pageSize*entrySize))
		if errors.Is(err, io.EOF) {
			return nil, syscall.ESRCH
		}
		if err != nil {
			return nil, err
		}
		for ; len(entries) > 0; entries, address = entries[entrySize:], address+pageSize {
			entry := binary.NativeEndian.Uint64(entries)
			if entry&(pagePresent|pageSwapped) == 0 || entry&pageOfFile != 0 {
				continue
			}
			if len(spans) > 0 && spans[len(spans)-1].end == address {
				spans[len(spans)-1].end += pageSize
			} else {
				spans = append(spans, span{address, address + pageSize})
			}
		}
	}
	return spans, nil
}

// read fills buf from a process's memory, and returns the part that it could.
func read(pid int, address uint64, buf []byte) ([]byte, error) {
	local := []unix.Iovec{{Base: &buf[0], Len: uint64(len(buf))}}
	remote := []unix.RemoteIovec{{Base: uintptr(address), Len: len(buf)}}
	n, err := unix.ProcessVMReadv(pid, local, remote, 0)
	if errors.Is(err, unix.EFAULT) {
		return nil, nil
	}
	return buf[:max(n, 0)], err
}

// zero writes through /proc, which also reaches pages that the process has made read-only.
func zero(pid int, spans []span) error {
	if len(spans) == 0 {
		return nil
	}
	fd, err := unix.Open(procPath(pid, "mem"), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	zeros := make([]byte, pageSize)
	for _, s := range spans {
		for s.size() > 0 {
			n, err := unix.Pwrite(fd, zeros[:min(s.size(), pageSize)], int64(s.start))
			if err != nil {
				return err
			}
			if n == 0 {
				return syscall.ESRCH
			}
			s.start += uint64(n)
		}
	}
	return nil
}
