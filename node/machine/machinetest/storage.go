package machinetest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	// regionBytes is the size of the one region of a disk or a memory file that is used. It holds JSON, and then zeros.
	regionBytes = 16 << 10
	// diskOffset is where that is on a disk. The node clears the start of a disk before each boot.
	diskOffset = 4096
	// ext4Magic, at its offset, marks a disk that the node has just made.
	ext4Magic       = "\x53\xef"
	ext4MagicOffset = 1080
)

// disk is what a guest keeps on its writable disk.
type disk struct {
	// Writes counts the times that it has been written.
	Writes int
	Files  map[string]string
	// Journal has the latest writes to a volume.
	Journal map[string]string `json:",omitempty"`
}

// memory is what a guest keeps in its memory.
type memory struct {
	// ID is given when it is saved.
	ID int64
	// DiskWrites is the [disk.Writes] of the disk that goes with it.
	DiskWrites int
	MachineID  string
	Frozen     bool
	ThawAfter  time.Duration
	// Files are those under [MemoryDir], and Dirty those that have yet to be written to the disk.
	Files, Dirty map[string]string
	Volumes      []volume `json:",omitempty"`
}

func encodeRegion(v any) ([]byte, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	if len(data) > regionBytes {
		return nil, fmt.Errorf("a fake machine holds only %d bytes", regionBytes)
	}
	return append(data, make([]byte, regionBytes-len(data))...), nil
}

func decodeRegion(region []byte, v any) error {
	data, _, _ := bytes.Cut(region, []byte{0})
	return json.Unmarshal(data, v)
}

func readAt(path string, offset int64, length int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, length)
	_, err = f.ReadAt(data, offset)
	return data, err
}

func writeAt(path string, offset int64, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, writeErr := f.WriteAt(data, offset)
	closeErr := f.Close()
	return errors.Join(writeErr, closeErr)
}

func readDisk(path string) (disk, error) {
	var d disk
	region, err := readAt(path, diskOffset, regionBytes)
	if err != nil {
		return d, err
	}
	err = decodeRegion(region, &d)
	return d, err
}

func writeDisk(path string, d disk) error {
	region, err := encodeRegion(d)
	if err != nil {
		return err
	}
	if err := writeAt(path, diskOffset, region); err != nil {
		return err
	}
	// The node tells a changed file by its time, and in a simulation two writes can come within one tick of the kernel's clock.
	stamp := time.Unix(serials.Add(1), 0)
	return os.Chtimes(path, stamp, stamp)
}

func isNew(path string) bool {
	magic, _ := readAt(path, ext4MagicOffset, len(ext4Magic))
	return string(magic) == ext4Magic
}

// formatIfNew replaces the filesystem of a new disk with an empty [disk], which is far quicker to copy and hash.
func formatIfNew(path string) error {
	if !isNew(path) {
		return nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if err := os.Truncate(path, 0); err != nil {
		return err
	}
	if err := os.Truncate(path, info.Size()); err != nil {
		return err
	}
	return writeDisk(path, disk{Files: map[string]string{}})
}

// newMemoryFile makes a sparse file of a machine's size that begins with region.
func newMemoryFile(path string, size int64, region []byte) error {
	if err := os.WriteFile(path, region, 0o600); err != nil {
		return err
	}
	if err := os.Truncate(path, size); err != nil {
		return err
	}
	return os.Chmod(path, 0o444)
}

// loadMemory reads what a clone starts with: the saved machine's memory file, with any diff laid over it.
func loadMemory(ctx context.Context, spec vmm.Spec) (memory, error) {
	var m memory
	if _, err := os.Stat(filepath.Join(spec.Template, vmm.StateDir, devicesFile)); err != nil {
		return m, err
	}
	region, err := readAt(filepath.Join(spec.Template, vmm.MemoryFile), 0, regionBytes)
	if err != nil {
		return m, err
	}
	if spec.Saved != nil && len(spec.Saved.Diff) > 0 {
		err := spec.Saved.Diff.Lay(ctx, filepath.Join(spec.Template, vmm.DiffFile), memoryImage(region))
		if err != nil {
			return m, err
		}
	}
	err = decodeRegion(region, &m)
	return m, err
}

type memoryImage []byte

func (m memoryImage) WriteAt(p []byte, offset int64) (int, error) { return copy(m[offset:], p), nil }

// devicesFile stands for a hypervisor's saved state.
const devicesFile = "devices"

func writeDevices(dir string) error {
	if err := os.Mkdir(filepath.Join(dir, vmm.StateDir), 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, vmm.StateDir, devicesFile), []byte(traits.Name), 0o444)
}
