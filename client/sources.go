package client

import (
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/ignore"
)

// shownOmissions is how many of the paths that a source leaves out are named in the log.
const shownOmissions = 5

// source is an entry of a blueprint, with the files that it stands for.
type source struct {
	entry *warren.BlueprintFile
	ignore.Listing
}

// planUpload returns the spec to send, and the path in files of each name in its archive.
func planUpload(spec warren.BlueprintSpec, files fs.FS, log io.Writer) (_ warren.BlueprintSpec, members map[string]string, _ error) {
	// The server says what is wrong with a source that wasn't sent.
	if files == nil {
		return spec, nil, nil
	}
	sources, err := listSources(&spec, ignore.Open(files))
	if err != nil {
		return spec, nil, err
	}
	apart := overlap(sources)
	members = map[string]string{}
	for i, s := range sources {
		if log != nil && len(s.Omitted) > 0 {
			fmt.Fprintf(log, "source %s leaves out %s\n", s.entry.Source, describeOmissions(s.Omitted))
		}
		dir := "."
		if apart {
			dir = strconv.Itoa(i)
			s.entry.Source = path.Join(dir, s.entry.Source)
		}
		for _, name := range s.Files {
			members[path.Join(dir, name)] = name
		}
	}
	return spec, members, nil
}

// listSources gives the spec entries of its own, so that the caller's stay as they are.
func listSources(spec *warren.BlueprintSpec, tree *ignore.Tree) (sources []source, _ error) {
	add := func(field string, entry *warren.BlueprintFile) error {
		name := path.Clean(entry.Source)
		// The server says what is wrong with a source that leads out.
		if entry.Source == "" || !fs.ValidPath(name) {
			return nil
		}
		listing, err := tree.List(name)
		if err != nil {
			return warren.Invalidf(field+".source", "source %q can't be read: %w", entry.Source, err)
		}
		if len(listing.Files) == 0 && len(listing.Omitted) > 0 {
			return warren.Invalidf(field+".source",
				"source %q has only files that are ignored: %s; change that rule, or name each file as a source",
				entry.Source, describeOmissions(listing.Omitted))
		}
		sources = append(sources, source{entry, listing})
		return nil
	}
	spec.Files, spec.Setup = slices.Clone(spec.Files), slices.Clone(spec.Setup)
	for i := range spec.Files {
		if err := add(fmt.Sprintf("files.%d", i), &spec.Files[i]); err != nil {
			return nil, err
		}
	}
	for i, step := range spec.Setup {
		if step.File == nil {
			continue
		}
		spec.Setup[i].File = new(*step.File)
		if err := add(fmt.Sprintf("setup.%d", i), spec.Setup[i].File); err != nil {
			return nil, err
		}
	}
	return sources, nil
}

// overlap reports whether one source has a file that another leaves out. The server gives a directory
// all that the archive holds under it, so each source then needs a directory of its own there.
func overlap(sources []source) bool {
	sent := map[string]bool{}
	for _, s := range sources {
		for _, name := range s.Files {
			for ; name != "." && !sent[name]; name = path.Dir(name) {
				sent[name] = true
			}
		}
	}
	for _, s := range sources {
		if slices.ContainsFunc(s.Omitted, func(o ignore.Omission) bool { return sent[o.Name] }) {
			return true
		}
	}
	return false
}

func describeOmissions(omitted []ignore.Omission) string {
	var parts []string
	for _, o := range omitted[:min(len(omitted), shownOmissions)] {
		parts = append(parts, fmt.Sprintf("%s (%s)", o.Name, o.Rule))
	}
	if more := len(omitted) - len(parts); more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(parts, ", ")
}
