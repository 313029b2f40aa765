package ignore

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"unicode/utf8"
)

// BuildContext is what Docker would send to build a Dockerfile.
type BuildContext struct {
	// Files holds the context, and Names lists what is sent of it: files, directories and links, each after its directory.
	Files fs.FS
	Names []string
	// Ignore is the text of the ignore file that applied.
	Ignore string
}

// BuildContext lists a directory of the tree as Docker does. Links are not followed, and one ignore file counts: the Dockerfile's own,
// or else the directory's .dockerignore. dockerfile may be empty.
func (t *Tree) BuildContext(dir, dockerfile string) (c BuildContext, err error) {
	dir = t.locate(dir)
	if info, err := fs.Stat(t.files, dir); err != nil || !info.IsDir() {
		return c, fmt.Errorf("the context %s is not a directory that can be read", t.shown(dir))
	}
	file := path.Join(dir, dockerIgnoreFile)
	if own := t.locate(dockerfile) + dockerIgnoreFile; dockerfile != "" && t.exists(own) {
		file = own
	}
	c.Ignore, err = t.readText(file)
	if err != nil {
		return c, err
	}
	rules, err := parseDockerRules(".", t.shown(file), c.Ignore)
	if err != nil {
		return c, err
	}
	c.Files, err = fs.Sub(t.files, dir)
	if err != nil {
		return c, err
	}
	err = fs.WalkDir(c.Files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		excluded, err := rules.excludes(name, entry.IsDir())
		if excluded && entry.IsDir() {
			return fs.SkipDir
		}
		if !excluded && entry.Type()&^(fs.ModeDir|fs.ModeSymlink) == 0 {
			c.Names = append(c.Names, name)
		}
		return err
	})
	return c, err
}

// CheckInside fails if name, with its links followed, is not in the tree's directory or under it.
func (t *Tree) CheckInside(name string) error {
	resolved, err := t.resolve(t.locate(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if _, inside := below(t.dir, resolved); !inside {
		return fmt.Errorf("%.80q leads out of the directory", name)
	}
	return nil
}

// Dockerfile returns the text of one, as if it had been saved on Linux.
func (t *Tree) Dockerfile(name string) (string, error) {
	name = t.locate(name)
	if info, err := fs.Stat(t.files, name); err != nil || !info.Mode().IsRegular() {
		return "", fmt.Errorf("there is no Dockerfile at %s", t.shown(name))
	}
	text, err := t.readText(name)
	if err != nil {
		return "", err
	}
	return cleanDockerfile(t.shown(name), text)
}

// cleanDockerfile drops the carriage returns that would end up in a Dockerfile's scripts, and refuses one that is not text.
func cleanDockerfile(name, text string) (string, error) {
	if strings.TrimSpace(text) == "" {
		return "", fmt.Errorf("%s is empty", name)
	}
	for i, line := range strings.Split(text, "\n") {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return "", fmt.Errorf("%s:%d is not UTF-8 text; save the file as UTF-8", name, i+1)
		}
	}
	return strings.ReplaceAll(text, "\r\n", "\n"), nil
}

// locate returns a path in the tree's files. In a tree on this machine, name may be absolute, or lead out of the tree's directory.
func (t *Tree) locate(name string) string {
	if t.onDisk && path.IsAbs(name) {
		return fromRoot(name)
	}
	return path.Join(t.dir, name)
}

func (t *Tree) exists(name string) bool {
	_, err := fs.Stat(t.files, name)
	return err == nil
}
