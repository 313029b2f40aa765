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

// What may be sent with one blueprint.
const (
	maxFiles     = 50_000
	maxFileBytes = 4 << 30
	maxNameBytes = 4096
)

// file is one file's content, at hand for a build.
type file struct {
	content *io.SectionReader
	mode    fs.FileMode
	digest  string
}

// spool copies the regular files of a tar to the end of one scratch file, so that
// no name that a user chose reaches the host's filesystem. room may refuse each.
func spool(archive io.Reader, scratch *os.File, room func(int64) error) (map[string]file, error) {
	files, in := map[string]file{}, tar.NewReader(archive)
	for size, count := int64(0), 1; ; count++ {
		h, err := in.Next()
		switch {
		case errors.Is(err, io.EOF):
			return files, nil
		case err != nil:
			return nil, warren.Invalidf("", "the blueprint's files are not a whole tar archive: %w", err)
		case count > maxFiles || h.Size > maxFileBytes-size || len(h.Name) > maxNameBytes:
			return nil, warren.Invalidf("", "a blueprint may have %d files, of %s in all; put more in its image", maxFiles, bytesize.Size(maxFileBytes))
		case h.Typeflag == tar.TypeDir:
			continue
		case h.Typeflag != tar.TypeReg || !fs.ValidPath(path.Clean(h.Name)):
			return nil, warren.Invalidf("", "the blueprint's files may only be regular ones with relative paths, and %.200q is not", h.Name)
		}
		if err := room(h.Size); err != nil {
			return nil, err
		}
		sum := sha256.New()
		if _, err := io.Copy(io.MultiWriter(scratch, sum), in); errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, warren.Invalidf("", "the blueprint's files are cut short, in %.200q", h.Name)
		} else if err != nil {
			return nil, err
		}
		files[path.Clean(h.Name)] = file{io.NewSectionReader(scratch, size, h.Size), fs.FileMode(h.Mode).Perm(), fmt.Sprintf("%x", sum.Sum(nil))}
		size += h.Size
	}
}

// placed is a file with its path in the guest.
type placed struct {
	file
	path string
}

// place returns, in order, the files that one entry of a blueprint stands for.
func place(f warren.BlueprintFile, sent map[string]file) (all []placed) {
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
			}
		}
	}
	for i := range all {
		if f.Mode != 0 {
			all[i].mode = fs.FileMode(f.Mode)
		}
	}
	return all
}
