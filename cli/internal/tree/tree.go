// Package tree moves files between this machine and a tar stream. A stream comes
// from a sandbox, so nothing in it can reach outside the directory that it is for.
package tree

import (
	"archive/tar"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Pack writes the files, directories and links under dir as a tar.
func Pack(w io.Writer, dir string) error {
	archive := tar.NewWriter(w)
	if err := archive.AddFS(os.DirFS(dir)); err != nil {
		return fmt.Errorf("read %s: %w", dir, err)
	}
	return archive.Close()
}

// Unpack puts a tar's files, directories and links under dir, with no owner and
// no setuid bit of theirs.
func Unpack(r io.Reader, dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	archive := tar.NewReader(r)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		name := filepath.Clean(header.Name)
		mode := fs.FileMode(header.Mode).Perm()
		switch header.Typeflag {
		case tar.TypeDir:
			err = root.MkdirAll(name, mode|0o700)
		case tar.TypeReg, tar.TypeGNUSparse:
			err = replace(root, name, func(staged string) error { return write(root, staged, mode, archive) })
		case tar.TypeSymlink:
			err = replace(root, name, func(staged string) error { return root.Symlink(header.Linkname, staged) })
		case tar.TypeLink:
			err = replace(root, name, func(staged string) error { return root.Link(header.Linkname, staged) })
		default:
			err = errors.New("it is a device or a pipe, which can't be copied")
		}
		if err != nil {
			return fmt.Errorf("unpack %q: %w", header.Name, err)
		}
	}
}

// Save writes r to a file. One that exists keeps its mode, and is unchanged
// unless all of r arrives.
func Save(path string, r io.Reader, mode fs.FileMode) error {
	info, err := os.Stat(path)
	exists := err == nil
	if exists && !info.Mode().IsRegular() {
		f, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return copyAndClose(f, r)
	}
	if exists {
		mode = info.Mode().Perm()
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer root.Close()
	return replace(root, filepath.Base(path), func(staged string) error { return write(root, staged, mode, r) })
}

// replace makes something beside name, and then renames it into place.
func replace(root *os.Root, name string, create func(staged string) error) error {
	staged := filepath.Join(filepath.Dir(name), ".warren-"+rand.Text())
	defer root.Remove(staged) //nolint:errcheck // It is gone after the rename.
	if err := create(staged); err != nil {
		return err
	}
	return root.Rename(staged, name)
}

func write(root *os.Root, name string, mode fs.FileMode, r io.Reader) error {
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	return copyAndClose(f, r)
}

func copyAndClose(f *os.File, r io.Reader) error {
	_, err := io.Copy(f, r)
	closeErr := f.Close()
	return cmp.Or(err, closeErr)
}
