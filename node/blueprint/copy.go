package blueprint

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/containerd/containerd/v2/pkg/archive/compression"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
)

// maxCopied bounds the names in the archive of one [Copy].
const maxCopied = 200_000

// mode is zero for a copy that keeps its files' own.
func (in Instruction) mode() (uint32, error) {
	mode, err := strconv.ParseUint(cmp.Or(in.arg(3), "0"), 8, 12)
	if err != nil {
		return 0, fmt.Errorf("the mode must be octal, like 0755, and not %.40q", in.arg(3))
	}
	return uint32(mode), nil
}

// copier puts the members of an archive in a guest. Unlike Docker's COPY, it takes a pattern for a directory that has only the matches.
type copier struct {
	guest *client.Client
	// source is the file or directory to take from the archive, and destination is absolute.
	source, destination string
	// into says that a file keeps its name, under the destination.
	into  bool
	owner string
	mode  uint32
	// made has the directories that are known to exist.
	made map[string]bool
}

func (s *instructionStep) copy(ctx context.Context, guest *client.Client) error {
	c := copier{guest: guest, source: sourceOf(s.Args[0]), destination: s.Args[1], made: map[string]bool{}}
	c.owner = cmp.Or(s.arg(2), s.run.User)
	c.mode, _ = s.mode()
	if !path.IsAbs(c.destination) {
		here, err := guest.Act(ctx, wire.EntryAction{Place: wire.Place{Run: s.run}, Verb: wire.VerbStat})
		if err != nil {
			return err
		}
		c.destination = path.Join(here.Path, c.destination)
	}
	// If it can't be seen, writing it says why.
	there, _ := guest.Act(ctx, wire.EntryAction{Place: wire.Place{Path: c.destination}, Verb: wire.VerbStat})
	c.into = there.IsDir() || strings.HasSuffix(s.Args[1], "/")

	plain, err := compression.DecompressStream(io.NewSectionReader(s.Files, 0, s.Files.Size()))
	if err != nil {
		return fmt.Errorf("read the upload: %w", err)
	}
	defer plain.Close()
	return c.copyAll(ctx, tar.NewReader(plain))
}

// sourceOf returns the directory of a pattern, whose archive has only what matches, or else the path itself.
func sourceOf(pattern string) string {
	if dir, rest := doublestar.SplitPattern(pattern); strings.ContainsAny(rest, "*?[{") {
		return path.Clean(dir)
	}
	return path.Clean(pattern)
}

func (c *copier) copyAll(ctx context.Context, archive *tar.Reader) error {
	copied := 0
	for range maxCopied {
		h, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF) && copied == 0:
			return fmt.Errorf("the upload has nothing at %.200q", c.source)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("the upload is not a whole tar archive: %w", err)
		}
		target, wanted := c.targetOf(h.Name, h.Typeflag == tar.TypeDir)
		if !wanted {
			continue
		}
		if err := c.put(ctx, target, h, archive); err != nil {
			return err
		}
		copied++
	}
	return fmt.Errorf("a step may copy %d files; put more in the image", maxCopied)
}

// targetOf returns where a member goes, if it is part of the source.
func (c *copier) targetOf(name string, isDir bool) (target string, wanted bool) {
	name = path.Clean(name)
	below, under := strings.CutPrefix(name, c.source+"/")
	switch {
	case !fs.ValidPath(name):
		return "", false
	case name == c.source && !isDir && c.into:
		return path.Join(c.destination, path.Base(name)), true
	case name == c.source:
		return path.Clean(c.destination), true
	}
	return path.Join(c.destination, below), under || c.source == "."
}

func (c *copier) put(ctx context.Context, target string, h *tar.Header, content io.Reader) error {
	mode := cmp.Or(c.mode, uint32(h.Mode&0o7777))
	if h.Typeflag == tar.TypeDir {
		c.made[target] = true
		return makeDir(ctx, c.guest, target, c.owner, mode)
	}
	if dir := path.Dir(target); !c.made[dir] {
		c.made[dir] = true
		if err := makeDir(ctx, c.guest, dir, c.owner, 0); err != nil {
			return err
		}
	}
	switch h.Typeflag {
	case tar.TypeSymlink:
		_, err := c.guest.Act(ctx, wire.EntryAction{Place: placeOf(target, c.owner), Verb: wire.VerbLink, Other: h.Linkname, NoSync: true})
		return err
	case tar.TypeLink:
		// Its content came with an earlier member.
		earlier, _ := c.targetOf(h.Linkname, false)
		file, err := c.guest.OpenAt(ctx, wire.Place{Path: earlier})
		if err != nil {
			return err
		}
		defer file.Close()
		content = file
	case tar.TypeReg:
	default:
		return fmt.Errorf("%.200q is not a file, a directory or a link", h.Name)
	}
	upload := wire.Upload{Path: target, Run: warren.RunConfig{User: c.owner}, Mode: mode, Replace: true, NoSync: true}
	_, err := c.guest.UploadAt(ctx, upload, content)
	return err
}
