package assets

import (
	"context"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	rcloneSource    = "github.com/rclone/rclone@v1.76.1"
	rcloneSum       = "h1:YreBBzOylSemPwtocvA9+Y1L3W6NbUrLoqqYk4MH2GY="
	rcloneToolchain = "go1.26.8"

	// rcloneMain has only what a mount needs, which takes a fraction of the time to compile.
	rcloneMain = `package main

import (
	_ "github.com/rclone/rclone/backend/local"
	_ "github.com/rclone/rclone/backend/s3"
	"github.com/rclone/rclone/cmd"
	_ "github.com/rclone/rclone/cmd/mount"
)

func main() { cmd.Main() }
`
)

func (s *setup) ensureRclone(ctx context.Context) error {
	current := s.manifest.Rclone != nil && s.manifest.Rclone.Source == rcloneSource
	if s.Tools != ToolsAuto || current {
		return nil
	}
	return s.ensureOptional(ctx, "rclone", &s.manifest.Rclone, rcloneSource, "sandboxes can't mount buckets", s.buildRclone)
}

// buildRclone compiles rclone. Debian's is too old to be told to upload its cache at once.
func (s *setup) buildRclone(ctx context.Context, out, scratch string) (string, error) {
	s.Log.Info("compiling rclone, which takes a minute or two", "module", rcloneSource)
	apt, err := s.openApt(ctx, scratch, toolsSuite)
	if err != nil {
		return "", err
	}
	c, err := newCompiler(ctx, apt, scratch, rcloneToolchain)
	if err != nil {
		return "", err
	}
	dir, err := c.download(ctx, rcloneSource, rcloneSum)
	if err != nil {
		return "", err
	}
	main := filepath.Join(dir, "warren.go")
	if err := os.WriteFile(main, []byte(rcloneMain), 0o644); err != nil {
		return "", err
	}
	tools := filepath.Join(scratch, "tools")
	if err := c.build(ctx, dir, onToolsDisk(tools, wire.RclonePath), "", filepath.Base(main)); err != nil {
		return "", err
	}
	if err := copyInto(filepath.Join(tools, "licenses", "rclone"), filepath.Join(dir, "COPYING"), 0o644); err != nil {
		return "", err
	}
	return rcloneSource, packTree(out, tools)
}
