// Package npm gets files of published packages with the npm client, and so from the registry that it is set to use.
package npm

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
)

const maxFileBytes = 64 << 20

// Pack returns the archive of a package, given as NAME@VERSION. It runs none of its scripts.
func Pack(ctx context.Context, pkg string) ([]byte, error) {
	dir, err := os.MkdirTemp("", "warren-npm-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	npm := exec.CommandContext(ctx, "npm", "pack", "--ignore-scripts", "--loglevel=error", pkg)
	npm.Dir = dir
	var complaint bytes.Buffer
	npm.Stderr = &complaint
	name, err := npm.Output()
	if err != nil {
		return nil, fmt.Errorf("npm pack %s: %w %s", pkg, err, bytes.TrimSpace(complaint.Bytes()))
	}
	return os.ReadFile(filepath.Join(dir, string(bytes.TrimSpace(name))))
}

// File returns the file at a path in a package's archive.
func File(archive []byte, path string) ([]byte, error) {
	plain, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return nil, err
	}
	files := tar.NewReader(plain)
	for {
		header, err := files.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil, fmt.Errorf("it has no %s", path)
		case err != nil:
			return nil, err
		case header.Name == "package/"+path:
			return io.ReadAll(io.LimitReader(files, maxFileBytes))
		}
	}
}
