package vmm

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	pageBytes = 4096
	// The bits of a page's entry in pagemap.
	pagePresent = 1 << 63
	pageSwapped = 1 << 62
	pageOfFile  = 1 << 61
	// blockBytes is the size of a huge page.
	blockBytes = wire.BlockBytes
)

// ram is a guest's memory inside its hypervisor, addressed as in [MemoryFile].
type ram struct {
	layout
	mem, pagemap *os.File
}

func (m *Machine) openRAM() (_ *ram, err error) {
	proc, r := fmt.Sprintf("/proc/%d/", m.PID()), &ram{}
	defer func() {
		if err != nil {
			r.close()
			err = fmt.Errorf("open the guest's memory: %w", err)
		}
	}()
	if r.mem, err = os.OpenFile(proc+"mem", os.O_RDWR, 0); err != nil {
		return nil, err
	}
	if r.pagemap, err = os.Open(proc + "pagemap"); err != nil {
		return nil, err
	}
	r.layout, err = m.readLayout()
	return r, err
}

func (r *ram) close() {
	_ = r.mem.Close()
	_ = r.pagemap.Close()
}

// dirty lists the pages that are no longer the file's.
//
// It takes every page that either of two readings shows. Before Linux 6.5, if the host unmaps a huge page
// of the file just as a reading reaches it, pagemap leaves its entries out and moves the later ones up.
func (r *ram) dirty() (diff cowfs.Diff, err error) {
	const entryBytes, batchBytes = 8, 16384 * 8
	first, second := make([]byte, batchBytes), make([]byte, batchBytes)
	for _, m := range r.regions {
		for done := int64(0); done < m.length; {
			size := min(batchBytes, (m.length-done)/pageBytes*entryBytes)
			for _, entries := range [][]byte{first, second} {
				if _, err := r.pagemap.ReadAt(entries[:size], (m.address+done)/pageBytes*entryBytes); err != nil {
					return nil, fmt.Errorf("find the guest's dirty pages: %w", err)
				}
			}
			for i := int64(0); i < size; i += entryBytes {
				if isDirty(first[i:]) || isDirty(second[i:]) || r.halfMoved {
					diff.Add(m.offset+done, pageBytes)
				}
				done += pageBytes
			}
		}
	}
	return diff, nil
}

func isDirty(entry []byte) bool {
	bits := binary.LittleEndian.Uint64(entry)
	return bits&pageSwapped != 0 || bits&(pagePresent|pageOfFile) == pagePresent
}

func (r *ram) ReadAt(p []byte, offset int64) (int, error)  { return r.move(p, offset, r.mem.ReadAt) }
func (r *ram) WriteAt(p []byte, offset int64) (int, error) { return r.move(p, offset, r.mem.WriteAt) }

func (r *ram) move(p []byte, offset int64, at func([]byte, int64) (int, error)) (done int, err error) {
	for address, length := range r.places(offset, int64(len(p))) {
		n, err := at(p[done:][:length], address)
		done += n
		if err != nil {
			return done, err
		}
	}
	if done < len(p) {
		return done, io.ErrUnexpectedEOF
	}
	return done, nil
}

// gather reads a diff's ranges into buf, end to end, with one copy.
func (r *ram) gather(pid int, diff cowfs.Diff, buf []byte) error {
	const maxVectors = 1024
	var parts []unix.RemoteIovec
	for _, d := range diff {
		for address, length := range r.places(d.Offset, d.Length) {
			parts = append(parts, unix.RemoteIovec{Base: uintptr(address), Len: int(length)})
		}
	}
	for batch := range slices.Chunk(parts, maxVectors) {
		want := 0
		for _, part := range batch {
			want += part.Len
		}
		if n, err := unix.ProcessVMReadv(pid, []unix.Iovec{{Base: &buf[0], Len: uint64(want)}}, batch, 0); n != want {
			return cmp.Or(err, io.ErrUnexpectedEOF)
		}
		buf = buf[want:]
	}
	return nil
}
