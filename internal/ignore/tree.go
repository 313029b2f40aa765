// Package ignore lists the files under a directory, less those that .gitignore and .dockerignore files exclude.
//
// It is implementation, and no part of Warren's Go API.
package ignore

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLinks ends a loop of links, where Linux does.
const maxLinks = 40

// Tree is a directory of files, with the ignore files in it and above it.
type Tree struct {
	files fs.FS
	// dir is the directory's path in files.
	dir string
	// onDisk says that files is the whole of this machine's filesystem.
	onDisk bool
	// gitRules has each ignore file that has been read, by its path.
	gitRules map[string][]gitRule
}

// Open returns the tree of files. If that is a directory on this machine, as from
// [os.DirFS], the rules of the Git repository that holds it apply too.
func Open(files fs.FS) *Tree {
	t := &Tree{files: files, dir: ".", gitRules: map[string][]gitRule{}}
	if dir, ok := diskPath(files); ok {
		t.files = os.DirFS("/")
		t.dir = fromRoot(dir)
		t.onDisk = true
	}
	return t
}

// diskPath returns the real, absolute path of the directory that files stands for.
func diskPath(files fs.FS) (string, bool) {
	top, err := files.Open(".")
	if err != nil {
		return "", false
	}
	defer top.Close()
	opened, ok := top.(*os.File)
	if !ok {
		return "", false
	}
	dir, err := filepath.Abs(opened.Name())
	if err != nil {
		return "", false
	}
	dir, err = filepath.EvalSymlinks(dir)
	if err != nil || filepath.VolumeName(dir) != "" {
		return "", false
	}
	want, wantErr := opened.Stat()
	found, foundErr := os.Stat(dir)
	return dir, wantErr == nil && foundErr == nil && os.SameFile(want, found)
}

func fromRoot(absolute string) string { return path.Join(".", absolute) }

// shown returns a path as the tree's user knows it.
func (t *Tree) shown(name string) string {
	relative, err := filepath.Rel(t.dir, name)
	if err != nil {
		return name
	}
	return filepath.ToSlash(relative)
}

// below returns name's path under dir, if it is dir or is under it.
func below(dir, name string) (string, bool) {
	switch dir {
	case name:
		return ".", true
	case ".":
		return name, true
	}
	return strings.CutPrefix(name, dir+"/")
}

// gitTop returns the top of the repository that holds a directory, or with none the directory.
func (t *Tree) gitTop(dir string) string {
	for top := dir; ; top = path.Dir(top) {
		if _, err := fs.Lstat(t.files, path.Join(top, gitDir)); err == nil {
			return top
		}
		if top == "." {
			return dir
		}
	}
}

// resolve returns the path, with no link in it, that name leads to.
func (t *Tree) resolve(name string) (string, error) {
	resolved := "."
	due := strings.Split(name, "/")
	for links := 0; len(due) > 0; {
		next := path.Join(resolved, due[0])
		due = due[1:]
		if !fs.ValidPath(next) {
			return "", fmt.Errorf("%s leads out of the directory", t.shown(name))
		}
		info, err := fs.Lstat(t.files, next)
		if err != nil {
			return "", err
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			resolved = next
			continue
		}
		links++
		if links > maxLinks {
			return "", fmt.Errorf("%s is a loop of links", t.shown(name))
		}
		target, err := fs.ReadLink(t.files, next)
		if err != nil {
			return "", err
		}
		if path.IsAbs(target) && !t.onDisk {
			return "", fmt.Errorf("%s leads out of the directory", t.shown(name))
		}
		if path.IsAbs(target) {
			resolved = "."
		}
		due = append(strings.Split(target, "/"), due...)
	}
	return resolved, nil
}

// readText returns an ignore file's text, which is empty if there is no such file.
// One that can't be read is an error, since it may exclude a secret.
func (t *Tree) readText(name string) (string, error) {
	info, err := fs.Stat(t.files, name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return "", nil
	}
	if err != nil || !info.Mode().IsRegular() {
		return "", err
	}
	data, err := fs.ReadFile(t.files, name)
	if err != nil {
		return "", err
	}
	// PowerShell's `echo .env > .gitignore` writes UTF-16.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	// Elsewhere a lone CR can be part of a name, as in macOS's "Icon\r".
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	return string(text), err
}
