package ignore

import (
	"fmt"
	"path"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

const dockerIgnoreFile = ".dockerignore"

// dockerRules is the .dockerignore of one directory.
type dockerRules struct {
	dir     string
	origin  string
	matcher *patternmatcher.PatternMatcher
}

// dockerRulesFor reads the files of the directories that could be a source's build
// context: itself, and those above it in the tree. As for Docker, none further down counts.
func (t *Tree) dockerRulesFor(source string) (all []dockerRules, _ error) {
	for dir := source; ; dir = path.Dir(dir) {
		file := path.Join(dir, dockerIgnoreFile)
		text, err := t.readText(file)
		if err != nil {
			return nil, err
		}
		rules, err := parseDockerRules(dir, t.shown(file), text)
		if err != nil {
			return nil, err
		}
		all = append(all, rules)
		if _, inTree := below(t.dir, dir); !inTree || dir == t.dir {
			return all, nil
		}
	}
}

func parseDockerRules(dir, origin, text string) (dockerRules, error) {
	patterns, err := ignorefile.ReadAll(strings.NewReader(text))
	if err != nil {
		return dockerRules{}, fmt.Errorf("read %s: %w", origin, err)
	}
	matcher, err := patternmatcher.New(patterns)
	if err != nil {
		return dockerRules{}, fmt.Errorf("%s has a bad pattern: %w", origin, err)
	}
	return dockerRules{dir: dir, origin: origin, matcher: matcher}, nil
}

// excludes reports whether the rules exclude a path. A directory is not excluded while an exception may be for a file in it.
func (r dockerRules) excludes(name string, isDir bool) (bool, error) {
	inDir, ok := below(r.dir, name)
	if !ok || inDir == "." {
		return false, nil
	}
	excluded, err := r.matcher.MatchesOrParentMatches(inDir)
	if err != nil {
		return false, fmt.Errorf("%s has a bad pattern: %w", r.origin, err)
	}
	if isDir && r.hasExceptionUnder(inDir) {
		return false, nil
	}
	return excluded, nil
}

func (r dockerRules) hasExceptionUnder(dir string) bool {
	for _, pattern := range r.matcher.Patterns() {
		if !pattern.Exclusion() {
			continue
		}
		fixed := pattern.String()
		if wildcard := strings.IndexAny(fixed, `*?[\`); wildcard >= 0 {
			fixed = fixed[:wildcard]
			if strings.HasPrefix(dir+"/", fixed) {
				return true
			}
		}
		if strings.HasPrefix(fixed, dir+"/") {
			return true
		}
	}
	return false
}
