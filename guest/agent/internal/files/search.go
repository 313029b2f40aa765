package files

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/agent/internal/account"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	// maxLine bounds the text of a match. A longer line is searched whole, and cut.
	maxLine = 8 << 10
	// maxPattern keeps a pattern well within the buffer that a line is read in.
	maxPattern = 16 << 10
	bufferSize = 64 << 10
)

// Glob calls found for each file that matches, in lexical order.
func Glob(ctx context.Context, g wire.Glob, found func(wire.FileInfo) error) error {
	if filepath.IsAbs(g.Pattern) {
		return wire.Errorf(wire.CodeInvalid, "the pattern %q must be relative to the path", g.Pattern)
	}
	pattern, err := checkPattern(g.Pattern)
	if err != nil {
		return err
	}
	return search(g.Path, g.Run, func(root string, stat fs.FileInfo) error {
		if !stat.IsDir() {
			return wire.Errorf(wire.CodeInvalid, "%s is not a directory", root)
		}
		return walk(ctx, root, pattern, func(path string, entry fs.DirEntry) error {
			stat, err := os.Stat(path)
			if err != nil {
				// A link that leads nowhere is listed as itself.
				if stat, err = entry.Info(); err != nil {
					return nil
				}
			}
			return found(describe(path, stat))
		})
	})
}

// Grep calls found for each line that holds the text. It skips binary files,
// and those that the user can't read.
func Grep(ctx context.Context, g wire.Grep, found func(wire.GrepMatch) error) error {
	if g.Pattern == "" || len(g.Pattern) > maxPattern {
		return wire.Errorf(wire.CodeInvalid, "the text to find must have 1 to %d bytes", maxPattern)
	}
	pattern, err := checkPattern(cmp.Or(g.Glob, "*"))
	if err != nil {
		return err
	}
	if !strings.Contains(pattern, "/") && !strings.Contains(pattern, "**") {
		pattern = "**/" + pattern
	}
	in := bufio.NewReaderSize(nil, bufferSize)
	grepFile := func(path string) error {
		f, _, err := openRegular(path)
		if err != nil {
			return err
		}
		defer f.Close()
		in.Reset(cancellable{ctx, nonblocking{f}})
		return grep(in, []byte(g.Pattern), func(line int, text string) error {
			return found(wire.GrepMatch{Path: path, Line: line, Text: text})
		})
	}
	return search(g.Path, g.Run, func(root string, stat fs.FileInfo) error {
		if !stat.IsDir() {
			if !doublestar.MatchUnvalidated(pattern, filepath.Base(root)) {
				return nil
			}
			return grepFile(root)
		}
		return walk(ctx, root, pattern, func(path string, entry fs.DirEntry) error {
			if !entry.Type().IsRegular() {
				return nil
			}
			err := grepFile(path)
			if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path == path {
				return nil
			}
			return err
		})
	})
}

type cancellable struct {
	ctx context.Context
	r   io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}

func checkPattern(pattern string) (string, error) {
	if pattern == "" || !doublestar.ValidatePattern(pattern) {
		return "", wire.Errorf(wire.CodeInvalid, "%q is not a valid glob pattern", pattern)
	}
	pattern = filepath.Clean(pattern)
	if pattern == ".." || strings.HasPrefix(pattern, "../") {
		return "", wire.Errorf(wire.CodeInvalid, "the pattern %q leads out of the path; search from a higher one", pattern)
	}
	return pattern, nil
}

func search(path string, run warren.RunConfig, in func(root string, stat fs.FileInfo) error) error {
	root, err := resolve(cmp.Or(path, "."), run)
	if err != nil {
		return err
	}
	root = filepath.Clean(root)
	return account.Act(run.User, func() error {
		stat, err := os.Stat(root)
		if err != nil {
			return err
		}
		return in(root, stat)
	})
}

// walk visits what matches under root. It enters only directories that could
// hold a match. Below a "**" it follows no links, and skips /proc and /sys.
func walk(ctx context.Context, root, pattern string, visit func(string, fs.DirEntry) error) error {
	parts := strings.Split(pattern, "/")
	// Braces can hide a slash, so the parts can't be taken one by one.
	fixed := len(parts)
	for i, part := range parts {
		if strings.Contains(part, "**") || strings.Count(part, "{") != strings.Count(part, "}") {
			fixed = i
			break
		}
	}
	var descend func(dir, prefix string, depth int) error
	descend = func(dir, prefix string, depth int) error {
		entries, err := os.ReadDir(dir)
		if err != nil && depth == 0 {
			return err
		}
		for _, entry := range entries {
			if err := ctx.Err(); err != nil {
				return err
			}
			if depth < fixed && !doublestar.MatchUnvalidated(parts[depth], entry.Name()) {
				continue
			}
			path, relative := under(dir, entry.Name()), prefix+entry.Name()
			if doublestar.MatchUnvalidated(pattern, relative) {
				if err := visit(path, entry); err != nil {
					return err
				}
			}
			enter := entry.IsDir() && path != "/proc" && path != "/sys"
			if depth < fixed {
				enter = depth+1 < len(parts) && (entry.IsDir() || entry.Type()&fs.ModeSymlink != 0)
			}
			if enter {
				if err := descend(path, relative+"/", depth+1); err != nil {
					return err
				}
			}
		}
		return nil
	}
	return descend(root, "", 0)
}

// grep searches one file, and holds no more than a buffer of any line. The file ends where it can't be read.
func grep(in *bufio.Reader, want []byte, found func(line int, text string) error) error {
	if head, _ := in.Peek(8 << 10); bytes.IndexByte(head, 0) >= 0 {
		return nil
	}
	for number := 1; ; number++ {
		line, err := in.ReadSlice('\n')
		matched := bytes.Contains(line, want)
		if errors.Is(err, bufio.ErrBufferFull) {
			line, matched, err = finishLine(in, line, want)
		}
		if matched {
			line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
			if err := found(number, string(line[:min(len(line), maxLine)])); err != nil {
				return err
			}
		}
		if err != nil {
			return nil
		}
	}
}

// finishLine searches the rest of a line that filled the buffer, and returns its start.
func finishLine(in *bufio.Reader, first, want []byte) (start []byte, matched bool, err error) {
	start = bytes.Clone(first[:min(len(first), maxLine)])
	window := bytes.Clone(first)
	err = bufio.ErrBufferFull
	for {
		matched = matched || bytes.Contains(window, want)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return start, matched, err
		}
		var more []byte
		more, err = in.ReadSlice('\n')
		window = append(append(window[:0], window[max(len(window)-len(want), 0):]...), more...)
	}
}
