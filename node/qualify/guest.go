package qualify

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	inMemory    = "/dev/shm/kept"
	onDisk      = "/kept"
	ballastFile = "/dev/shm/ballast"
	// ballastBytes is enough for a guest to begin reporting the pages that it frees.
	ballastBytes = 72 << 20
	contentBytes = 1 << 20
)

// contents is what a guest's files should hold, by path.
type contents map[string][]byte

// newContents has pages of zeros too, which a capture must not take for holes.
func newContents() contents {
	files := contents{}
	for _, path := range []string{inMemory, onDisk} {
		files[path] = make([]byte, contentBytes)
		rand.Read(files[path][:contentBytes/2])
	}
	return files
}

func (g *guest) upload(ctx context.Context, path string, data []byte) error {
	return g.call(ctx, func(ctx context.Context) error {
		_, err := g.agent.Upload(ctx, path, 0, warren.RunConfig{}, bytes.NewReader(data))
		return err
	})
}

func (g *guest) write(ctx context.Context, files contents) error {
	for path, data := range files {
		if err := g.upload(ctx, path, data); err != nil {
			return err
		}
	}
	return nil
}

func (g *guest) check(ctx context.Context, files contents) error {
	return g.call(ctx, func(ctx context.Context) error {
		for path, want := range files {
			f, err := g.agent.Open(ctx, path, warren.RunConfig{})
			if err != nil {
				return err
			}
			got, err := io.ReadAll(io.LimitReader(f, contentBytes+1))
			_ = f.Close()
			if err != nil {
				return err
			}
			if !bytes.Equal(got, want) {
				return fmt.Errorf("the guest's %s is not what was written", path)
			}
		}
		return g.CheckTap(ctx)
	})
}

// kernelLine returns the line of one of the kernel's files that holds part. Those have no size, and so can't be downloaded.
func (g *guest) kernelLine(ctx context.Context, path, part string) (line string, err error) {
	err = g.call(ctx, func(ctx context.Context) error {
		found, err := g.agent.Grep(ctx, wire.Grep{Path: path, Pattern: part})
		if err != nil {
			return err
		}
		if len(found.Matches) == 0 {
			return fmt.Errorf("the guest's %s is empty", path)
		}
		line = found.Matches[0].Text
		return nil
	})
	return line, err
}

func (g *guest) uptime(ctx context.Context) (time.Duration, error) {
	line, err := g.kernelLine(ctx, "/proc/uptime", " ")
	if err != nil {
		return 0, err
	}
	seconds, _, _ := strings.Cut(line, " ")
	return time.ParseDuration(seconds + "s")
}

// hasGenerationID reports whether the guest's kernel has found a VMGenID device.
func (g *guest) hasGenerationID(ctx context.Context) (found bool) {
	_ = g.call(ctx, func(ctx context.Context) error {
		devices, err := g.agent.Glob(ctx, wire.Glob{Path: "/sys/bus", Pattern: "*/drivers/vmgenid/*/modalias"})
		found = len(devices.Matches) > 0
		return err
	})
	return found
}
