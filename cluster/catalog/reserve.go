package catalog

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
)

// The reserve is given up in steps, because whatever is filling the
// disk takes what the catalog's write leaves over.
const reserveStep = 64 << 10

// reserve is a file that holds disk space for the catalog, so that the deletes
// which would clear a full disk can still commit.
type reserve struct {
	mu   sync.Mutex
	file *os.File
	size int64
	// short says that the disk had no room for the last attempt to grow it.
	short bool
	// borrowers counts the writes that are using space which it gave up for them.
	borrowers int
}

func openReserve(path string) (*reserve, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if isFull(err) {
		return nil, errFull()
	} else if err != nil {
		return nil, err
	}
	var st unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &st); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	r := &reserve{file: file}
	if st.Blocks*512 >= st.Size { // A copy or a backup may have made it sparse.
		r.size = st.Size
	}
	return r, nil
}

func (r *reserve) close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.file.Close(); !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}

func (r *reserve) bytes() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.size
}

// fill grows the reserve to at least size, or not at all.
func (r *reserve) fill(size int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.size >= size {
		return nil
	}
	if r.short && r.borrowers > 0 {
		// What is free now is theirs.
		return errFull()
	}
	err := r.allocate(size)
	r.short = isFull(err)
	switch {
	case r.short:
		return errFull()
	case err != nil:
		return fmt.Errorf("reserve disk space for the catalog: %w", err)
	}
	return nil
}

// refill is [reserve.fill] that takes what it can get.
func (r *reserve) refill(size int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.borrowers > 0 || r.size >= size {
		return
	}
	for more := size - r.size; r.size < size && more > 0; {
		if r.allocate(min(r.size+more, size)) != nil {
			more = more / 2 / reserveStep * reserveStep
		}
	}
	r.short = r.size < size
}

func (r *reserve) allocate(size int64) error {
	err := unix.Fallocate(int(r.file.Fd()), 0, r.size, size-r.size)
	for errors.Is(err, unix.EINTR) {
		err = unix.Fallocate(int(r.file.Fd()), 0, r.size, size-r.size)
	}
	if errors.Is(err, unix.EOPNOTSUPP) {
		_, err = r.file.WriteAt(make([]byte, size-r.size), r.size)
	}
	if err != nil {
		_ = r.file.Truncate(r.size)
		return err
	}
	r.size = size
	return nil
}

// spend runs write, and repeats it with one more step of the reserve given up
// for as long as it finds the disk full and there is reserve left.
func (r *reserve) spend(write func() error) error {
	err := write()
	if !isFull(err) {
		return err
	}
	defer r.borrow(true)()
	for isFull(err) && r.shrink(r.bytes()-reserveStep) {
		err = write()
	}
	return err
}

// lend frees that many bytes for a write that can't be repeated in steps, if the disk lacks them.
// It keeps at least keep. The write's end is to be reported by done.
func (r *reserve) lend(bytes, keep int64) (done func()) {
	size := r.bytes()
	full := r.fill(size+bytes) != nil
	done = r.borrow(full)
	if full {
		size = max(size-bytes, keep)
	}
	r.shrink(size)
	return done
}

func (r *reserve) borrow(full bool) (done func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.short = full
	r.borrowers++
	return sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.borrowers--
	})
}

// shrink cuts the reserve to size, and reports whether that freed anything.
func (r *reserve) shrink(size int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	size = max(size, 0)
	if size >= r.size || r.file.Truncate(size) != nil {
		return false
	}
	r.size = size
	if r.short {
		_ = r.file.Sync() // A journalling filesystem reuses blocks only once their release is committed.
	}
	return true
}

// isFull goes by the text, because Raft and bbolt flatten some causes.
func isFull(err error) bool {
	return err != nil && (strings.Contains(err.Error(), unix.ENOSPC.Error()) || strings.Contains(err.Error(), unix.EDQUOT.Error()))
}

func errFull() error {
	return warren.Errorf(warren.ErrNoCapacity, "the node's data disk is full; delete sandboxes or snapshots, or free space on it")
}
