package system

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

// gatherProgram moves the agent's program into huge pages. Nothing writes to those, so a clone's host
// maps each with one fault, where it would take hundreds for pages that lie among written ones. It is best effort.
func gatherProgram() {
	program, err := os.Open("/proc/self/exe")
	if err != nil {
		return
	}
	defer program.Close()
	info, err := program.Stat()
	if err != nil {
		return
	}
	size := uintptr(info.Size())
	room, err := unix.Mmap(-1, 0, int(size+wire.BlockBytes), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return
	}
	defer unix.Munmap(room) //nolint:errcheck // It is only address space.
	aligned := room[-uintptr(unsafe.Pointer(&room[0]))&(wire.BlockBytes-1):][:size]
	_, err = unix.MmapPtr(int(program.Fd()), 0, unsafe.Pointer(&aligned[0]), size, unix.PROT_READ, unix.MAP_SHARED|unix.MAP_FIXED)
	if err == nil {
		_ = unix.Madvise(aligned, unix.MADV_COLLAPSE)
	}
}
