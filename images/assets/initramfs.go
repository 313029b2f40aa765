package assets

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
)

// WriteInitramfs writes an uncompressed cpio archive with guestBinary as /init,
// the guest's modules and /dev/console. Equal inputs give equal bytes.
func (a *Assets) WriteInitramfs(w io.Writer, guestBinary string) error {
	agent, err := os.ReadFile(guestBinary)
	if err != nil {
		return warren.Errorf(warren.ErrNotFound, "read the guest agent: %w; `make build` puts warren-guest beside warren", err)
	}
	if !isStatic(guestBinary) {
		return warren.Errorf(warren.ErrInvalid,
			"the guest agent %s is not a static program; build it with CGO_ENABLED=0, as `make build` does", guestBinary)
	}
	var archive cpio
	archive.add("dev", unix.S_IFDIR|0o755, 0, nil)
	archive.add("dev/console", unix.S_IFCHR|0o600, unix.Mkdev(5, 1), nil)
	// The guest keeps it in huge pages, which must be whole.
	archive.add("init", unix.S_IFREG|0o755, 0, append(agent, make([]byte, -len(agent)&(wire.BlockBytes-1))...))
	archive.add(wire.ModuleDir, unix.S_IFDIR|0o755, 0, nil)
	for _, path := range a.guestModules {
		data, err := os.ReadFile(path)
		if err != nil {
			return fmt.Errorf("the assets changed since they were loaded: %w", err)
		}
		archive.add(wire.ModuleDir+"/"+filepath.Base(path), unix.S_IFREG|0o444, 0, data)
	}
	archive.add("TRAILER!!!", 0, 0, nil)
	_, err = archive.WriteTo(w)
	return err
}

// cpio is an archive in the "newc" format, of root's files from time zero.
type cpio struct {
	bytes.Buffer
	inode int
}

func (c *cpio) add(name string, mode int, device uint64, data []byte) {
	c.inode++
	c.WriteString("070701")
	const uid, gid, links, mtime, diskMajor, diskMinor, checksum = 0, 0, 1, 0, 0, 0, 0
	for _, field := range []int{
		c.inode, mode, uid, gid, links, mtime, len(data), diskMajor, diskMinor,
		int(unix.Major(device)), int(unix.Minor(device)), len(name) + 1, checksum,
	} {
		fmt.Fprintf(c, "%08x", field)
	}
	for _, chunk := range [][]byte{append([]byte(name), 0), data} {
		c.Write(chunk)
		c.Write(make([]byte, -c.Len()&3))
	}
}
