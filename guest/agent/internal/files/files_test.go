package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func put(t *testing.T, path, text string) {
	t.Helper()
	_, err := Write(wire.Upload{Path: path}, strings.NewReader(text))
	testenv.Must(t, err)
}

func TestAWriteKeepsAFilesModeAndNamesOrLeavesItWhole(t *testing.T) {
	t.Chdir(t.TempDir())
	dir, _ := os.Getwd()
	put(t, dir+"/new/script", "old")
	testenv.Must(t, errors.Join(os.Chmod("new/script", 0o750), os.Symlink("new/script", "soft")))
	put(t, dir+"/soft", "through a link")
	testenv.Must(t, os.Link("new/script", "hard"))
	put(t, dir+"/new/script", "for both names")

	_, err := Write(wire.Upload{Path: dir + "/soft"}, io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	testenv.Fails(t, err, io.ErrUnexpectedEOF)
	text, _ := os.ReadFile("hard")
	info, _ := os.Stat("soft")
	left, _ := filepath.Glob("new/*")
	testenv.Equal(t, "the result", []any{string(text), info.Mode(), left}, []any{"for both names", fs.FileMode(0o750), []string{"new/script"}})
}

func TestAPipeIsRefusedAndNotWaitedOn(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	testenv.Must(t, syscall.Mkfifo(pipe, 0o600))
	_, _, err := Open(wire.Open{Path: pipe})
	testenv.Fails(t, err, nil, "not a regular file")
	_, err = Write(wire.Upload{Path: pipe}, strings.NewReader(""))
	testenv.Fails(t, err, nil, "not a regular file")
}

func TestGlobPrunesNothingThatMatches(t *testing.T) {
	root, random := t.TempDir(), rand.New(rand.NewPCG(1, 1))
	join := func(parts ...string) string {
		picked := make([]string, 1+random.IntN(3))
		for i := range picked {
			picked[i] = parts[random.IntN(len(parts))]
		}
		return strings.Join(picked, "/")
	}
	for range 40 {
		put(t, filepath.Join(root, join("a", "b", ".c"), join("x.go", "y.py")[:4]), "")
	}
	for range 300 {
		pattern := join("a", "*", "**", "*.go", "?", "[ab]", "{a,b/a}")
		var got, want []string
		testenv.Must(t, Glob(t.Context(), wire.Glob{Pattern: pattern, Path: root}, func(info wire.FileInfo) error {
			got = append(got, info.Path)
			return nil
		}))
		testenv.Must(t, fs.WalkDir(os.DirFS(root), ".", func(path string, _ fs.DirEntry, err error) error {
			if path != "." && doublestar.MatchUnvalidated(pattern, path) {
				want = append(want, filepath.Join(root, path))
			}
			return err
		}))
		testenv.Equal(t, pattern, got, want)
	}
}

func TestGrepFindsTextAnywhereInALongLineAndSkipsBinaries(t *testing.T) {
	dir := t.TempDir()
	put(t, dir+"/binary", "\x00needle")
	for at := bufferSize - 8; at <= bufferSize+1; at++ {
		put(t, dir+"/text", strings.Repeat("x", at)+"needle"+strings.Repeat("x", 2*bufferSize)+"\nnothing\r\nlast needle")
		var found []wire.GrepMatch
		testenv.Must(t, Grep(t.Context(), wire.Grep{Pattern: "needle", Path: dir}, func(m wire.GrepMatch) error {
			found = append(found, m)
			return nil
		}))
		testenv.Equal(t, "matches", found, []wire.GrepMatch{{Path: dir + "/text", Line: 1, Text: strings.Repeat("x", maxLine)}, {Path: dir + "/text", Line: 3, Text: "last needle"}})
	}
}

func TestASearchEndsWhenItsCallerLeaves(t *testing.T) {
	dir := t.TempDir()
	put(t, dir+"/a", "needle")
	put(t, dir+"/b", "needle")
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	found := 0
	err := Grep(ctx, wire.Grep{Pattern: "needle", Path: dir}, func(wire.GrepMatch) error {
		found++
		leave()
		return nil
	})
	testenv.Fails(t, err, context.Canceled)
	testenv.Equal(t, "matches", found, 1)
}
