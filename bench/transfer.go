package bench

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

// measureTransfer sends random bytes in and out, and watches the node's peak memory.
func measureTransfer(ctx context.Context, r *rig, m *Measure) error {
	if r.FileSize == 0 {
		return skipped("--file-size is 0")
	}
	node, err := r.node(ctx)
	if err != nil {
		return err
	}
	c := node.Admin
	size := r.FileSize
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

	sent := sha256.New()
	received := sha256.New()
	content := io.LimitReader(rand.NewChaCha8([32]byte{}), size)
	began := time.Now()
	if err := c.Upload(ctx, sb.ID, "/large", io.TeeReader(content, sent), client.UploadOptions{}); err != nil {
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
	if !bytes.Equal(sent.Sum(nil), received.Sum(nil)) {
		return fmt.Errorf("the file's SHA-256 was %.6x going in and %.6x coming out", sent.Sum(nil), received.Sum(nil))
	}
	m.values(bytesize.Size(size).String()+" in", "MiB a second", inMiB(size)/in.Seconds())
	m.values(bytesize.Size(size).String()+" out", "MiB a second", inMiB(size)/out.Seconds())
	m.atMost("The growth of the node's memory", inMiB(peak-before), 64, mib)
	return nil
}
