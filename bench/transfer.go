package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/internal/nodeproc"
)

const maxGrowth = 64 << 20

// measureTransfer sends random bytes in and out, and watches the node's peak memory.
func measureTransfer(ctx context.Context, node *nodeproc.Node, size int64) error {
	c := node.Admin
	// With less memory than the file, the guest must put it on its disk.
	sb, err := c.CreateSandbox(ctx, client.SandboxSpec{MemBytes: 512 << 20})
	if err != nil {
		return err
	}
	if err := node.ResetPeakMemory(); err != nil {
		return err
	}
	before, err := node.PeakMemory()
	if err != nil {
		return err
	}

	sent, received, began := sha256.New(), sha256.New(), time.Now()
	if err := c.Upload(ctx, sb.ID, "/large", io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent), client.UploadOptions{}); err != nil {
		return err
	}
	in := time.Since(began)
	f, err := c.Download(ctx, sb.ID, "/large")
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := io.Copy(received, f); err != nil {
		return err
	}
	out := time.Since(began) - in
	peak, err := node.PeakMemory()
	if err != nil {
		return err
	}
	fmt.Printf("%s went in at %.1f MiB/s and out at %.1f MiB/s\n", bytesize.Size(size), float64(size>>20)/in.Seconds(), float64(size>>20)/out.Seconds())
	return errors.Join(
		verdict(bytes.Equal(sent.Sum(nil), received.Sum(nil)), "the file's SHA-256 was %.6x going in and %.6x coming out", sent.Sum(nil), received.Sum(nil)),
		verdict(peak-before < maxGrowth, "the node's memory grew by %s; the target is under %s", bytesize.Size(peak-before), bytesize.Size(maxGrowth)),
	)
}
