package assets

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"

	"github.com/klauspost/compress/zstd"
)

const (
	gzipMagic = "\x1f\x8b"
	zstdMagic = "\x28\xb5\x2f\xfd"
	xzMagic   = "\xfd7zXZ\x00"
)

// decompress unpacks a kernel or a module, in any format that distributions use.
func decompress(ctx context.Context, data []byte) ([]byte, error) {
	in := bytes.NewReader(data)
	switch {
	case bytes.HasPrefix(data, []byte(gzipMagic)):
		r, err := gzip.NewReader(in)
		if err != nil {
			return nil, fmt.Errorf("decompress: %w", err)
		}
		return readUnpacked(r)
	case bytes.HasPrefix(data, []byte(zstdMagic)):
		r, err := zstd.NewReader(in)
		if err != nil {
			return nil, fmt.Errorf("decompress: %w", err)
		}
		defer r.Close()
		return readUnpacked(r)
	case bytes.HasPrefix(data, []byte(xzMagic)):
		return unxz(ctx, in)
	}
	return nil, errors.New("compressed with something other than gzip, zstd or xz; give the uncompressed file")
}

// unxz runs the xz program, which has the x86 filter that kernels are packed with.
func unxz(ctx context.Context, in io.Reader) ([]byte, error) {
	if err := needProgram("xz", "xz-utils"); err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, "xz", "--decompress", "--stdout", "--single-stream")
	var complaint bytes.Buffer
	cmd.Stdin, cmd.Stderr = in, &complaint
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	data, err := readUnpacked(out)
	_ = out.Close()
	failed := cmd.Wait()
	if err == nil && failed != nil {
		return nil, fmt.Errorf("decompress: %w: %s", failed, bytes.TrimSpace(complaint.Bytes()))
	}
	return data, err
}

func readUnpacked(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxKernel+1))
	if err != nil {
		return nil, fmt.Errorf("decompress: %w", err)
	}
	if len(data) > maxKernel {
		return nil, fmt.Errorf("decompress: the content is over %d MiB", maxKernel>>20)
	}
	return data, nil
}
