package ignore

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
)

// Listing is what a source stands for. Its paths are relative to the tree.
type Listing struct {
	// Files are regular files, or links to them.
	Files   []string
	Omitted []Omission
}

// Omission is a file or a whole directory that is left out.
type Omission struct {
	Name string
	// Rule is the ignore file that excludes it, perhaps with a line.
	Rule string
}

// List returns the files that source, a path in the tree, stands for.
//
// A file that is named outright is always listed. Naming a directory overrides a
// .gitignore rule for that directory or a parent, as for build output, but none
// for what is in it. A link is left out if either it or its target is excluded.
func (t *Tree) List(source string) (Listing, error) {
	named := path.Join(t.dir, source)
	resolved, err := t.resolve(named)
	if err != nil {
		return Listing{}, err
	}
	info, err := fs.Stat(t.files, resolved)
	if err != nil {
		return Listing{}, err
	}
	if info.Mode().IsRegular() {
		return Listing{Files: []string{source}}, nil
	}
	if !info.IsDir() {
		return Listing{}, errIrregular(source)
	}

	w := &walk{Tree: t, top: t.gitTop(t.dir), named: []string{named, resolved}, parents: map[string]string{}}
	for _, dir := range slices.Compact(slices.Clone(w.named)) {
		rules, err := t.dockerRulesFor(dir)
		if err != nil {
			return Listing{}, err
		}
		w.docker = append(w.docker, rules...)
	}
	err = w.addDir(named, resolved)
	return w.Listing, err
}

func errIrregular(name string) error {
	return fmt.Errorf("%s is neither a regular file nor a link to one; add it to .dockerignore to leave it out", name)
}

// walk is the listing of one directory.
type walk struct {
	*Tree
	Listing
	// top is that of the tree's repository.
	top string
	// named has the source's path, as it was given and without links.
	named  []string
	docker []dockerRules
	// parents has the Git rule that excludes each directory seen so far, or "".
	parents map[string]string
}

// addDir and add take a path both as it was reached and with no link among its parents.
func (w *walk) addDir(dir, resolved string) error {
	entries, err := fs.ReadDir(w.files, resolved)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := w.add(path.Join(dir, entry.Name()), path.Join(resolved, entry.Name()), entry.Type()); err != nil {
			return err
		}
	}
	return nil
}

func (w *walk) add(name, resolved string, kind fs.FileMode) error {
	for _, alias := range slices.Compact([]string{name, resolved}) {
		rule, err := w.excludes(alias, kind.IsDir())
		if err != nil {
			return err
		}
		if rule != "" {
			w.Omitted = append(w.Omitted, Omission{Name: w.shown(name), Rule: rule})
			return nil
		}
	}
	switch {
	case kind.IsDir():
		return w.addDir(name, resolved)
	case kind.IsRegular():
		w.Files = append(w.Files, w.shown(name))
		return nil
	case kind&fs.ModeSymlink != 0:
		return w.addLink(name)
	}
	return errIrregular(w.shown(name))
}

func (w *walk) addLink(name string) error {
	target, err := w.resolve(name)
	if err != nil {
		return fmt.Errorf("follow the link %s: %w", w.shown(name), err)
	}
	info, err := fs.Stat(w.files, target)
	if err != nil {
		return err
	}
	rule, err := w.excludes(target, info.IsDir())
	switch {
	case err != nil:
		return err
	case rule != "":
		w.Omitted = append(w.Omitted, Omission{Name: w.shown(name), Rule: rule})
	case info.Mode().IsRegular():
		w.Files = append(w.Files, w.shown(name))
	default:
		return errIrregular(w.shown(name))
	}
	return nil
}

// excludes returns the rule that excludes a path, or "". An exception in one kind of file doesn't override the other kind.
func (w *walk) excludes(name string, isDir bool) (rule string, _ error) {
	for _, rules := range w.docker {
		excluded, err := rules.excludes(name, isDir)
		if err != nil {
			return "", err
		}
		if excluded {
			return rules.origin, nil
		}
	}
	top := w.top
	if _, inside := below(top, name); !inside {
		top = w.gitTop(path.Dir(name))
	}
	return w.gitExcludesWithParents(top, name, isDir)
}

// gitExcludesWithParents follows Git in that nothing in an excluded directory can be brought back.
func (w *walk) gitExcludesWithParents(top, name string, isDir bool) (rule string, err error) {
	if name == top || w.leadsToSource(name) {
		return "", nil
	}
	parent := path.Dir(name)
	rule, known := w.parents[parent]
	if !known {
		rule, err = w.gitExcludesWithParents(top, parent, true)
		if err != nil {
			return "", err
		}
		w.parents[parent] = rule
	}
	if rule != "" {
		return rule, nil
	}
	return w.gitExcludes(top, name, isDir)
}

func (w *walk) leadsToSource(dir string) bool {
	return slices.ContainsFunc(w.named, func(source string) bool {
		_, under := below(dir, source)
		return under
	})
}
