package files

import (
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

// maxMetadataBytes is all that ext4 holds for one file.
const maxMetadataBytes = 4 << 10

// metadataOf is nil for a file that has none, or whose metadata can't be read.
func metadataOf(path string) (metadata map[string]string) {
	left := maxMetadataBytes
	for _, name := range metadataNames(path) {
		value := make([]byte, max(left-len(name), 1))
		size, err := unix.Getxattr(path, name, value)
		left -= len(name) + size
		if err != nil || left < 0 {
			continue
		}
		if metadata == nil {
			metadata = map[string]string{}
		}
		metadata[strings.TrimPrefix(name, wire.MetadataPrefix)] = string(value[:size])
	}
	return metadata
}

func metadataNames(path string) (names []string) {
	size, err := unix.Listxattr(path, nil)
	if err != nil || size == 0 {
		return nil
	}
	list := make([]byte, size)
	size, err = unix.Listxattr(path, list)
	if err != nil {
		return nil
	}
	for name := range strings.SplitSeq(string(list[:size]), "\x00") {
		if strings.HasPrefix(name, wire.MetadataPrefix) {
			names = append(names, name)
		}
	}
	return names
}

func setMetadata(path string, metadata map[string]string) error {
	for _, name := range metadataNames(path) {
		if err := unix.Removexattr(path, name); err != nil {
			return &fs.PathError{Op: "remove the metadata of", Path: path, Err: err}
		}
	}
	for key, value := range metadata {
		if err := unix.Setxattr(path, wire.MetadataPrefix+key, []byte(value), 0); err != nil {
			return &fs.PathError{Op: "set the metadata of", Path: path, Err: err}
		}
	}
	return nil
}
