package sim

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/capacity"
)

// scratchDir returns a directory that goes with the test. It is in memory, where a sync is free, if that has room.
func scratchDir(t *testing.T) string {
	const inMemory, needed = "/dev/shm", 2 << 30
	_, free, err := capacity.DiskSpace(inMemory)
	if err != nil || free < needed {
		return t.TempDir()
	}
	dir, err := os.MkdirTemp(inMemory, "warren-sim-")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { testenv.Must(t, os.RemoveAll(dir)) })
	return dir
}

// fakeAssets makes the least that a node accepts as a kernel, a default image and a guest agent.
func fakeAssets(t *testing.T, dir string) (_ *assets.Assets, guestBinary string) {
	header := elf.Header64{Version: uint32(elf.EV_CURRENT)}
	copy(header.Ident[:], elf.ELFMAG)
	header.Ident[elf.EI_CLASS] = byte(elf.ELFCLASS64)
	header.Ident[elf.EI_DATA] = byte(elf.ELFDATA2LSB)
	header.Ident[elf.EI_VERSION] = byte(elf.EV_CURRENT)
	var agent bytes.Buffer
	testenv.Must(t, binary.Write(&agent, binary.LittleEndian, header))

	digest := strings.Repeat("5", 64)
	const root = "a root disk"
	testenv.Must(t, os.MkdirAll(dir, 0o700))
	for name, content := range map[string]string{
		"kernel":     "a kernel",
		"agent":      agent.String(),
		"root.ext4":  root,
		"image.json": fmt.Sprintf(`{"version": 1, "id": %q, "digest": "sha256:%[1]s", "bytes": %d}`, digest, len(root)),
	} {
		testenv.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return &assets.Assets{Dir: dir, Kernel: filepath.Join(dir, "kernel"), KernelDigest: digest, DefaultImage: dir}, filepath.Join(dir, "agent")
}

// copyTree copies a directory with its holes, modes and times. Names that share a file share its copy.
func copyTree(from, to string) error {
	copies := map[uint64]string{}
	return fs.WalkDir(os.DirFS(from), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		target := filepath.Join(to, name)
		if entry.IsDir() {
			return os.Mkdir(target, info.Mode().Perm())
		}
		inode := info.Sys().(*syscall.Stat_t).Ino
		if first, ok := copies[inode]; ok {
			return os.Link(first, target)
		}
		copies[inode] = target
		if err := cowfs.Clone(context.Background(), filepath.Join(from, name), target); err != nil {
			return err
		}
		if err := os.Chmod(target, info.Mode()); err != nil {
			return err
		}
		return os.Chtimes(target, info.ModTime(), info.ModTime())
	})
}
