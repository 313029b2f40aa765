package blueprint

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

// What may be sent with one blueprint, and what it may write.
const (
	maxFiles     = 50_000
	maxFileBytes = 4 << 30
	maxNameBytes = 8 << 20
)

// budget counts files and the bytes of their names, which a build holds in memory.
type budget struct{ files, nameBytes int }

func (b *budget) spend(name string) error {
	b.files++
	b.nameBytes += len(name)
	if b.files > maxFiles || b.nameBytes > maxNameBytes {
		return fmt.Errorf("a blueprint may have %d files, with %s of names in all; put more in its image", maxFiles, bytesize.Size(maxNameBytes))
	}
	return nil
}

// file is one file's content, at hand for a build.
type file struct {
	content *io.SectionReader
	mode    fs.FileMode
	digest  string
}

// diskGuard refuses writes that would take too much of the node's disk.
type diskGuard interface {
	DiskRoom(bytes int64) error
	Writer(io.Writer) io.Writer
}

// spool copies the regular files of a tar to the end of one scratch file, so that
// no name that a user chose reaches the host's filesystem.
func spool(archive io.Reader, scratch *os.File, disk diskGuard) (map[string]file, error) {
	files, in := map[string]file{}, tar.NewReader(archive)
	var spent budget
	for size := int64(0); ; {
		h, err := in.Next()
		switch {
		case errors.Is(err, io.EOF):
			return files, nil
		case errors.Is(err, warren.ErrOverQuota):
			return nil, err
		case err != nil:
			return nil, warren.Invalidf("", "the blueprint's files are not a whole tar archive: %w", err)
		}
		if err := spent.spend(h.Name); err != nil {
			return nil, warren.Invalidf("", "%w", err)
		}
		switch {
		case h.Size > maxFileBytes-size:
			return nil, warren.Errorf(warren.ErrTooLarge, "a blueprint's files may take %s in all; put more in its image",
				bytesize.Size(maxFileBytes))
		case h.Typeflag == tar.TypeDir:
			continue
		case h.Typeflag != tar.TypeReg || !fs.ValidPath(path.Clean(h.Name)):
			return nil, warren.Invalidf("", "the blueprint's files may only be regular ones with relative paths, and %.200q is not", h.Name)
		case isSparse(h):
			return nil, warren.Invalidf("", "%.200q is stored as a sparse file; make the archive without --sparse", h.Name)
		}
		if err := disk.DiskRoom(h.Size); err != nil {
			return nil, err
		}
		sum := sha256.New()
		if _, err := io.Copy(io.MultiWriter(disk.Writer(scratch), sum), in); errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, warren.Invalidf("", "the blueprint's files are cut short, in %.200q", h.Name)
		} else if err != nil {
			return nil, err
		}
		files[strings.Clone(path.Clean(h.Name))] = file{
			io.NewSectionReader(scratch, size, h.Size),
			fs.FileMode(h.Mode).Perm(),
			fmt.Sprintf("%x", sum.Sum(nil)),
		}
		size += h.Size
	}
}

// isSparse reports whether a member takes more room than it does in its archive, which is all that a quota has counted.
func isSparse(h *tar.Header) bool {
	for key := range h.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return true
		}
	}
	return false
}

// placed is a file with its path in the guest.
type placed struct {
	file
	path string
}

// place returns, in order, the files that one entry of a blueprint stands for.
func place(f warren.BlueprintFile, sent map[string]file, spent *budget) (all []placed, err error) {
	source := path.Clean(f.Source)
	one, isFile := sent[source]
	switch {
	case f.Source == "":
		content := io.NewSectionReader(strings.NewReader(f.Content), 0, int64(len(f.Content)))
		all = []placed{{file{content, 0o644, fmt.Sprintf("%x", sha256.Sum256([]byte(f.Content)))}, f.Path}}
	case isFile && strings.HasSuffix(f.Path, "/"):
		all = []placed{{one, f.Path + path.Base(source)}}
	case isFile:
		all = []placed{{one, f.Path}}
	default:
		for _, name := range slices.Sorted(maps.Keys(sent)) {
			if below, ok := strings.CutPrefix(name, source+"/"); ok || source == "." {
				all = append(all, placed{sent[name], path.Join(f.Path, below)})
				if err := spent.spend(all[len(all)-1].path); err != nil {
					return nil, err
				}
			}
		}
	}
	for i := range all {
		if f.Mode != 0 {
			all[i].mode = fs.FileMode(f.Mode)
		}
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("source %.200q has no files", f.Source)
	}
	return all, nil
}
