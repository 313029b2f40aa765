package assets

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"github.com/warren-sandbox/warren/images/internal/flatten"
)

// treeFile is the archive in which a part holds its share of the tools disk.
const treeFile = "tools.tar.zst"

// packTree writes the files under dir as the [treeFile] in out.
func packTree(out, dir string) (err error) {
	f, err := os.Create(filepath.Join(out, treeFile))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	compressed, err := zstd.NewWriter(f, zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return err
	}
	err = writeTree(compressed, dir)
	closeErr := compressed.Close()
	return errors.Join(err, closeErr)
}

// unpackTree adds the files of a [treeFile] to dir.
func unpackTree(ctx context.Context, path, dir string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	plain, err := flatten.Decompress(f)
	if err != nil {
		return err
	}
	defer plain.Close()
	cmd := exec.CommandContext(ctx, "tar", "-x", "--no-same-owner", "-C", dir)
	cmd.Stdin = plain
	_, err = output(cmd)
	return err
}

// writeTree writes a tar of root's files from time zero, so that equal files give equal bytes on every machine.
func writeTree(w io.Writer, dir string) error {
	archive := tar.NewWriter(w)
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return writeMember(archive, name, filepath.Join(dir, name), entry)
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

func writeMember(archive *tar.Writer, name, path string, entry fs.DirEntry) error {
	if entry.IsDir() {
		return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755})
	}
	if entry.Type() == fs.ModeSymlink {
		target, err := os.Readlink(path)
		if err != nil {
			return err
		}
		return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777})
	}
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Size: info.Size(), Mode: 0o644}
	if info.Mode()&0o100 != 0 {
		header.Mode = 0o755
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(archive, f)
	return err
}

// copyInto copies a file, through any links, and makes the directory of its copy.
func copyInto(to, from string, mode fs.FileMode) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	return os.WriteFile(to, data, mode)
}

// linkInto makes a symbolic link, and its directory.
func linkInto(path, target string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.Symlink(target, path)
}
