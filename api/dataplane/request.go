package dataplane

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	defaultShell       = "/bin/bash"
	defaultTimeout     = time.Minute
	defaultIdleTimeout = 5 * time.Minute
	defaultTTL         = 10 * time.Minute

	maxPathBytes = 4096
	maxSeconds   = 1 << 32
)

// program is what every form of exec has: what to run, and as whom.
type program struct {
	Command   string            `json:"command"`
	Argv      []string          `json:"argv"`
	Shell     string            `json:"shell"`
	Env       map[string]string `json:"env"`
	Cwd       string            `json:"cwd"`
	RunConfig *warren.RunConfig `json:"run_config"`
}

// exec checks p and lays it over the sandbox's run config. Only a pty may leave
// out the command, which starts the shell alone.
func (p program) exec(sandbox warren.RunConfig, pty bool) (wire.Exec, error) {
	switch {
	case p.Command != "" && len(p.Argv) > 0:
		return wire.Exec{}, warren.Invalidf("argv", "send command or argv, not both")
	case p.Command == "" && len(p.Argv) == 0 && !pty:
		return wire.Exec{}, warren.Invalidf("command", "command is empty; send a shell command, or argv")
	case len(p.Argv) > 0 && p.Argv[0] == "":
		return wire.Exec{}, warren.Invalidf("argv", "argv must start with a program's name")
	case hasNUL(p.Command):
		return wire.Exec{}, warren.Invalidf("command", "command has a NUL byte; send binary data on stdin or in a file")
	case hasNUL(strings.Join(p.Argv, "")):
		return wire.Exec{}, warren.Invalidf("argv", "argv has a NUL byte; send binary data on stdin or in a file")
	case hasNUL(p.Shell):
		return wire.Exec{}, warren.Invalidf("shell", "shell has a NUL byte")
	}
	run, err := p.runConfig(sandbox)
	if err != nil {
		return wire.Exec{}, err
	}
	return wire.Exec{
		ID:      uuid.NewString(),
		Command: p.Command,
		Argv:    p.Argv,
		Shell:   cmp.Or(p.Shell, defaultShell),
		Run:     run,
		PTY:     pty,
	}, nil
}

func (p program) runConfig(sandbox warren.RunConfig) (warren.RunConfig, error) {
	own, dirField, envField := warren.RunConfig{WorkDir: p.Cwd, EnvVars: p.Env}, "cwd", "env"
	if p.RunConfig != nil {
		if p.Cwd != "" || len(p.Env) > 0 {
			return own, &failure{http.StatusBadRequest, typeInvalid,
				"run_config can't be combined with env or cwd; use run_config.env_vars and run_config.work_dir"}
		}
		own, dirField, envField = *p.RunConfig, "work_dir", "env_vars"
	} else if p.Cwd != "" && !path.IsAbs(p.Cwd) {
		own.WorkDir = path.Join("/", sandbox.WorkDir, p.Cwd)
	}
	if own.WorkDir != "" && !path.IsAbs(own.WorkDir) || hasNUL(own.WorkDir) {
		return own, warren.Invalidf(dirField, "%s must be an absolute path, not %q", dirField, own.WorkDir)
	}
	for name, value := range own.EnvVars {
		if name == "" || strings.Contains(name, "=") || hasNUL(name) || hasNUL(value) {
			return own, warren.Invalidf(envField, "%s: %q must be a name without \"=\", and have no NUL byte in it or its value", envField, name)
		}
	}
	return sandbox.With(own), nil
}

// lifetime is how a streamed command is found again, and how long it lasts.
type lifetime struct {
	CommandID          string   `json:"command_id"`
	TimeoutSeconds     *float64 `json:"timeout_seconds"`
	IdleTimeoutSeconds *float64 `json:"idle_timeout_seconds"`
	TTLSeconds         *float64 `json:"ttl_seconds"`
	KillOnDisconnect   bool     `json:"kill_on_disconnect"`
}

func (l lifetime) apply(e *wire.Exec) (err error) {
	if l.CommandID != "" {
		if err := checkCommandID(l.CommandID); err != nil {
			return err
		}
		e.ID = l.CommandID
	}
	e.Timeout, err = seconds("timeout_seconds", l.TimeoutSeconds, defaultTimeout, 0)
	if err != nil {
		return err
	}
	e.IdleTimeout, err = seconds("idle_timeout_seconds", l.IdleTimeoutSeconds, defaultIdleTimeout, -1)
	if err != nil {
		return err
	}
	e.KillOnDisconnect = l.KillOnDisconnect || e.IdleTimeout == 0
	e.TTL, err = seconds("ttl_seconds", l.TTLSeconds, defaultTTL, -1)
	return err
}

// seconds reads an optional limit, for which the value never means that there is none.
func seconds(field string, value *float64, absent time.Duration, never float64) (time.Duration, error) {
	switch {
	case value == nil:
		return absent, nil
	case *value == never:
		return wire.Never, nil
	case *value < 0 || *value > maxSeconds:
		return 0, warren.Invalidf(field, "%s is %v; give a number of seconds up to %d, or %v for no limit", field, *value, maxSeconds, never)
	case *value == 0:
		return 0, nil
	}
	return max(time.Duration(*value*float64(time.Second)), time.Millisecond), nil
}

// position is where a client takes up a command's output again.
type position struct {
	CommandID    string `json:"command_id"`
	StdoutOffset int64  `json:"stdout_offset"`
	StderrOffset int64  `json:"stderr_offset"`
}

func (p position) attach() (wire.Attach, error) {
	switch {
	case p.StdoutOffset < 0:
		return wire.Attach{}, warren.Invalidf("stdout_offset", "stdout_offset can't be negative")
	case p.StderrOffset < 0:
		return wire.Attach{}, warren.Invalidf("stderr_offset", "stderr_offset can't be negative")
	}
	return wire.Attach{ID: p.CommandID, Stdout: p.StdoutOffset, Stderr: p.StderrOffset}, checkCommandID(p.CommandID)
}

func checkCommandID(id string) error {
	if id == "" || len(id) > wire.MaxID {
		return warren.Invalidf("command_id", "command_id must have 1 to %d bytes", wire.MaxID)
	}
	return nil
}

func checkPath(p string) error {
	if p == "" || len(p) > maxPathBytes || hasNUL(p) {
		return warren.Invalidf("path", "path must have 1 to %d bytes, none of them NUL", maxPathBytes)
	}
	return nil
}

// parseQuery refuses a parameter that isn't known, by name.
func parseQuery(r *http.Request, known ...string) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, warren.Errorf(warren.ErrInvalid, "the query is malformed: %w", err)
	}
	for name := range query {
		if !slices.Contains(known, name) {
			return nil, warren.Invalidf(name, "unknown parameter %q; this route takes %s", name, strings.Join(known, " and "))
		}
	}
	return query, nil
}

func hasNUL(s string) bool { return strings.IndexByte(s, 0) >= 0 }
