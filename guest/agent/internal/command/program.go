package command

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren/guest/agent/internal/account"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	defaultShell = "/bin/bash"
	// DefaultPath is the PATH of a command that is given none.
	DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// maxArgument is the kernel's limit on one argument, its final NUL included.
	maxArgument = 128 << 10
)

// program is what to execute for a command.
type program struct {
	path string
	argv []string
	// script, if set, is what the shell reads from descriptor 3.
	script string
}

func resolve(e wire.Exec, dir, searchPath string) (program, error) {
	direct := func(argv []string) (program, error) {
		path := lookPath(argv[0], dir, searchPath)
		if path == "" {
			return program{}, wire.Errorf(wire.CodeInvalid, "%s: command not found in the sandbox", argv[0])
		}
		return program{path: path, argv: argv}, nil
	}
	if len(e.Argv) > 0 {
		return direct(e.Argv)
	}

	// Clients name bash whether or not the image has it.
	shells := []string{cmp.Or(e.Shell, defaultShell)}
	if shells[0] == defaultShell {
		shells = append(shells, "bash", "/bin/sh", "sh")
	}
	for _, shell := range shells {
		if path := lookPath(shell, dir, searchPath); path != "" {
			return inShell(e, path, searchPath), nil
		}
	}
	if len(shells) == 1 {
		return program{}, wire.Errorf(wire.CodeInvalid, "the sandbox has no shell %s", shells[0])
	}
	words, plain := splitWords(e.Command)
	if !plain || len(words) == 0 {
		return program{}, wire.Errorf(wire.CodeInvalid,
			"the image has no shell, so a command must be a program and its arguments, with no pipes, redirections, variables or patterns")
	}
	return direct(words)
}

func inShell(e wire.Exec, shell, searchPath string) program {
	argv, prelude := []string{shell}, ""
	if e.Login {
		argv = append(argv, "-l")
		prelude = keepPath(searchPath)
	}
	switch {
	case e.PTY && e.Command == "":
		return program{path: shell, argv: argv}
	case len(prelude)+len(e.Command) >= maxArgument:
		return program{path: shell, argv: append(argv, "-c", ". /proc/self/fd/3"), script: prelude + e.Command}
	}
	return program{path: shell, argv: append(argv, "-c", prelude+e.Command)}
}

// keepPath returns shell commands that put back the unusual directories of a PATH, which /etc/profile drops on many systems.
// Those that came before the first usual one go to the front, and the rest to the end.
func keepPath(searchPath string) (commands string) {
	usual, dirs := filepath.SplitList(DefaultPath), filepath.SplitList(searchPath)
	isUsual := func(dir string) bool { return slices.Contains(usual, dir) }
	keep := func(dir, order string) {
		if dir != "" && !isUsual(dir) {
			quoted := "'" + strings.ReplaceAll(dir, "'", `'\''`) + "'"
			commands += "case :$PATH: in *:" + quoted + ":*) ;; *) PATH=" + fmt.Sprintf(order, quoted) + " ;; esac; "
		}
	}
	front := slices.IndexFunc(dirs, isUsual)
	if front < 0 {
		front = len(dirs)
	}
	for _, dir := range slices.Backward(dirs[:front]) {
		keep(dir, "%s:$PATH")
	}
	for _, dir := range dirs[front:] {
		keep(dir, "$PATH:%s")
	}
	return commands
}

// lookPath returns the path of a program, or "" if there is none.
func lookPath(name, dir, searchPath string) string {
	places := filepath.SplitList(searchPath)
	if strings.Contains(name, "/") {
		places = []string{""}
	}
	for _, place := range places {
		path := filepath.Join(place, name)
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		// A path that the caller spelled out gets the kernel's own refusal.
		if stat, err := os.Stat(path); err == nil && !stat.IsDir() && (stat.Mode()&0o111 != 0 || strings.Contains(name, "/")) {
			return path
		}
	}
	return ""
}

// splitWords splits a command line as a shell would, if quoting is all that it uses.
func splitWords(line string) (words []string, plain bool) {
	var (
		word             []byte
		started, escaped bool
		quote            byte
	)
	for _, c := range []byte(strings.TrimSpace(line) + " ") {
		switch {
		case escaped:
			if quote == '"' && !strings.ContainsRune("\"\\$`", rune(c)) {
				word = append(word, '\\')
			}
			word = append(word, c)
			escaped = false
		case quote != 0 && c == quote:
			quote = 0
		case quote == '\'':
			word = append(word, c)
		case c == '\\':
			started, escaped = true, true
		case c == '$' || c == '`':
			return nil, false
		case quote != 0:
			word = append(word, c)
		case c == '\'' || c == '"':
			started = true
			quote = c
		case strings.ContainsRune("|&;<>()*?[\n", rune(c)), !started && (c == '#' || c == '~'):
			return nil, false
		case c != ' ' && c != '\t':
			started = true
			word = append(word, c)
		case started:
			words = append(words, string(word))
			word = nil
			started = false
		}
	}
	return words, !started
}

type variables map[string]string

// environment lays the command's variables over those that a login would have.
func environment(e wire.Exec, user account.Account) variables {
	env := variables{"PATH": DefaultPath, "HOME": cmp.Or(user.Home, "/")}
	env["HOSTNAME"], _ = os.Hostname()
	if user.Name != "" {
		env["USER"], env["LOGNAME"] = user.Name, user.Name
	}
	if e.PTY {
		env["TERM"] = "xterm-256color"
		env["COLORTERM"] = "truecolor"
	}
	// Programs run $SHELL, so it must not be one that refuses logins.
	if strings.HasSuffix(user.Shell, "sh") && lookPath(user.Shell, "/", "") != "" {
		env["SHELL"] = user.Shell
	}
	maps.Copy(env, e.Run.EnvVars)
	if commands := keepPath(env["PATH"]); commands != "" && e.Login && e.PTY && e.Command == "" {
		env["PROMPT_COMMAND"] = commands + cmp.Or(env["PROMPT_COMMAND"], ":")
	}
	return env
}

func (v variables) list() []string {
	list := make([]string, 0, len(v))
	for name, value := range v {
		list = append(list, name+"="+value)
	}
	slices.Sort(list)
	return list
}
