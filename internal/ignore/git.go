package ignore

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

const (
	gitDir        = ".git"
	gitIgnoreFile = ".gitignore"
	// gitExcludeFile has a repository's own rules, which every .gitignore overrides.
	gitExcludeFile = gitDir + "/info/exclude"
)

// gitRule is one line of a file that gitignore(5) describes.
type gitRule struct {
	// glob is in doublestar's syntax.
	glob string
	// anchored matches the path under the file's directory, and otherwise the last name in it.
	anchored, dirOnly, negated bool
	// origin is its file and line.
	origin string
}

func parseGitRules(file, text string) (rules []gitRule) {
	for i, line := range strings.Split(text, "\n") {
		line = trimSpaces(strings.TrimSuffix(line, "\r"))
		if strings.HasPrefix(line, "#") {
			continue
		}
		rule := gitRule{origin: fmt.Sprintf("%s:%d", file, i+1)}
		line, rule.negated = strings.CutPrefix(line, "!")
		line, rule.dirOnly = strings.CutSuffix(line, "/")
		rule.anchored = strings.Contains(line, "/")
		rule.glob = gitGlob(strings.TrimPrefix(line, "/"), rule.anchored)
		// For Git too, a malformed pattern matches nothing.
		if rule.glob != "" && doublestar.ValidatePattern(rule.glob) {
			rules = append(rules, rule)
		}
	}
	return rules
}

// trimSpaces drops the spaces at a line's end, but for one that is escaped.
func trimSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`))
	if backslashes%2 == 1 && trimmed != line {
		return trimmed + " "
	}
	return trimmed
}

var (
	// gitToken finds an escape, a class, a run of stars or a brace.
	gitToken     = regexp.MustCompile(`\\.|\[[!^]?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|\*+|[{}]`)
	posixClasses = strings.NewReplacer(
		"[:alnum:]", "a-zA-Z0-9", "[:alpha:]", "a-zA-Z", "[:digit:]", "0-9", "[:lower:]", "a-z", "[:upper:]", "A-Z",
		"[:xdigit:]", "0-9a-fA-F", "[:blank:]", " \t", "[:space:]", " \t-\r", "[:cntrl:]", "\x01-\x1f\x7f",
		"[:graph:]", `\!-~`, "[:print:]", " -~", "[:punct:]", "\\!-/:-@[-`{-~",
	)
)

// gitGlob respells a pattern where doublestar's syntax differs from Git's.
func gitGlob(pattern string, anchored bool) string {
	var glob strings.Builder
	done := 0
	for _, span := range gitToken.FindAllStringIndex(pattern, -1) {
		before, token, after := pattern[:span[0]], pattern[span[0]:span[1]], pattern[span[1]:]
		anyDepth := anchored && strings.HasPrefix(token, "**") && (before == "" || strings.HasSuffix(before, "/"))
		switch {
		case anyDepth && after == "":
			// This is all that is in a directory, and not the directory itself.
			token = "**/*"
		case anyDepth && after[0] == '/':
			token = "**"
		case token[0] == '*':
			token = "*"
		case token[0] == '[':
			token = respellClass(token)
		case token == "{", token == "}":
			token = `\` + token
		}
		glob.WriteString(pattern[done:span[0]] + token)
		done = span[1]
	}
	return glob.String() + pattern[done:]
}

func respellClass(class string) string {
	opening, members := "[", class[1:]
	if members[0] == '!' || members[0] == '^' {
		// No class matches a slash.
		opening, members = "[!/", members[1:]
	}
	if members[0] == ']' || members[0] == '-' {
		opening += `\`
	}
	return opening + posixClasses.Replace(members)
}

func (r gitRule) matches(name string, isDir bool) bool {
	if r.dirOnly && !isDir {
		return false
	}
	if !r.anchored {
		name = path.Base(name)
	}
	return doublestar.MatchUnvalidated(r.glob, name)
}

func (t *Tree) gitRulesIn(file string) ([]gitRule, error) {
	if rules, known := t.gitRules[file]; known {
		return rules, nil
	}
	text, err := t.readText(file)
	if err != nil {
		return nil, err
	}
	t.gitRules[file] = parseGitRules(t.shown(file), text)
	return t.gitRules[file], nil
}

// gitExcludes returns the rule that excludes a path under top, or "". It doesn't look at whether a parent is excluded.
func (t *Tree) gitExcludes(top, name string, isDir bool) (origin string, _ error) {
	// A rule like "logs" or "*.pack" is not meant for the repository's own files.
	inTop, _ := below(top, name)
	if slices.Contains(strings.Split(path.Dir(inTop), "/"), gitDir) {
		return "", nil
	}
	// The last rule that matches decides, in the nearest file that has one.
	for dir := path.Dir(name); ; dir = path.Dir(dir) {
		files := []string{gitIgnoreFile}
		if dir == top {
			files = append(files, gitExcludeFile)
		}
		inDir, _ := below(dir, name)
		for _, file := range files {
			rules, err := t.gitRulesIn(path.Join(dir, file))
			if err != nil {
				return "", err
			}
			for _, rule := range slices.Backward(rules) {
				if !rule.matches(inDir, isDir) {
					continue
				}
				if rule.negated {
					return "", nil
				}
				return rule.origin, nil
			}
		}
		if dir == top || dir == "." {
			return "", nil
		}
	}
}
