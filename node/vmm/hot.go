package vmm

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/durable"
)

// A guest mostly reads a page before it writes to it, and KVM then takes two faults: one to map the file's page, and one to
// copy that. The clones of a template all begin by writing much the same pages, its hot ones, so the host copies those first.

const (
	// hotFile, in a template, has their offsets, in eight bytes each.
	hotFile = "hot"
	// maxHotPages is as many as one system call takes.
	maxHotPages = 1024
)

// DirtyPages lists those that the guest has written so far.
func (m *Machine) DirtyPages() (cowfs.Diff, error) {
	r, err := m.openRAM()
	if err != nil {
		return nil, err
	}
	defer r.close()
	return r.dirty()
}

// SaveHotPages records in a template the pages that two of its clones have both written.
func SaveHotPages(template string, one, other cowfs.Diff) error {
	written := map[int64]bool{}
	for _, offset := range smallPages(one) {
		written[offset] = true
	}
	hot := slices.DeleteFunc(smallPages(other), func(offset int64) bool { return !written[offset] })
	data, err := binary.Append(nil, binary.LittleEndian, hot[:min(len(hot), maxHotPages)])
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(template, hotFile), data, 0o444)
}

// smallPages returns the offsets of a diff's pages, but for those that may be a huge one, which takes one fault anyway.
func smallPages(diff cowfs.Diff) (offsets []int64) {
	for _, r := range diff {
		for at := int64(0); at < r.Length && r.Length < blockBytes; at += pageBytes {
			offsets = append(offsets, r.Offset+at)
		}
	}
	return offsets
}

// copyHotPages has a paused clone write a byte of each hot page over itself. It only saves time, so it is best effort.
func (m *Machine) copyHotPages(l layout, template string) {
	data, _ := os.ReadFile(filepath.Join(template, hotFile))
	var places []unix.RemoteIovec
	for ; len(data) >= 8 && len(places) < maxHotPages; data = data[8:] {
		for address := range l.places(int64(binary.LittleEndian.Uint64(data)), 1) {
			places = append(places, unix.RemoteIovec{Base: uintptr(address), Len: 1})
		}
	}
	if len(places) == 0 {
		return
	}
	firsts := make([]byte, len(places))
	local := []unix.Iovec{{Base: &firsts[0], Len: uint64(len(firsts))}}
	if n, _ := unix.ProcessVMReadv(m.PID(), local, places, 0); n == len(places) && m.process.Alive() {
		_, _ = unix.ProcessVMWritev(m.PID(), local, places, 0)
	}
}
