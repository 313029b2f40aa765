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

const (
	reserveBytes = 16 << 20
	// The reserve is given up in steps, because a guest that is filling the
	// disk takes whatever the catalog's write leaves over.
	reserveStep = 64 << 10
)

// reserve is a file that holds disk space for the catalog, so that the deletes
// which would clear a full disk can still commit.
type reserve struct {
	mu   sync.Mutex
	file *os.File
	size int64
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

// fill grows the reserve to at least size.
func (r *reserve) fill(size int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.size >= size {
		return nil
	}
	err := unix.Fallocate(int(r.file.Fd()), 0, r.size, size-r.size)
	for errors.Is(err, unix.EINTR) {
		err = unix.Fallocate(int(r.file.Fd()), 0, r.size, size-r.size)
	}
	if errors.Is(err, unix.EOPNOTSUPP) {
		_, err = r.file.WriteAt(make([]byte, size-r.size), r.size)
	}
	if err == nil {
		r.size = size
		return nil
	}
	_ = r.file.Truncate(r.size)
	if isFull(err) {
		return errFull()
	}
	return fmt.Errorf("reserve disk space for the catalog: %w", err)
}

// spend runs write, and repeats it with one more step of the reserve given up
// for as long as it finds the disk full and there is reserve left.
func (r *reserve) spend(write func() error) error {
	for {
		if err := write(); !isFull(err) || !r.shrink() {
			return err
		}
	}
}

func (r *reserve) shrink() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	size := max(0, r.size-reserveStep)
	if r.size == 0 || r.file.Truncate(size) != nil {
		return false
	}
	r.size = size
	_ = r.file.Sync() // A journalling filesystem reuses blocks only once their release is committed.
	return true
}

// isFull goes by the text, because Raft and bbolt flatten some causes.
func isFull(err error) bool {
	return err != nil && (strings.Contains(err.Error(), unix.ENOSPC.Error()) || strings.Contains(err.Error(), unix.EDQUOT.Error()))
}

func errFull() error {
	return warren.Errorf(warren.ErrNoCapacity, "the node's data disk is full; delete sandboxes or snapshots, or free space on it")
}
