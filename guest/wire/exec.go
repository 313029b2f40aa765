package wire

import (
	"time"

	"github.com/warren-sandbox/warren"
)

// Never is the duration that sets no limit.
const Never time.Duration = -1

const (
	// MaxID bounds the bytes in a command's id, and in its tag.
	MaxID = 256
	// MaxNote bounds those in its note, so that it fits a frame however JSON escapes it.
	MaxNote = 8 << 10
)

// Exec starts a command and attaches to it. If the guest knows the id, it only
// attaches, from offset 0.
type Exec struct {
	// ID is chosen by the guest when it is empty.
	ID string `json:"id,omitempty"`
	// Command is given to the shell. With PTY, an empty one is the bare shell.
	Command string `json:"command,omitempty"`
	// Argv is run in place of Command, with no shell.
	Argv []string `json:"argv,omitempty"`
	// Shell is /bin/bash when empty.
	Shell string `json:"shell,omitempty"`
	// Run holds every layer, merged by the host.
	Run warren.RunConfig `json:"run"`
	// Login has the shell read its profiles. It starts in Dir, which is read as the path of a [Place].
	Login bool   `json:"login,omitempty"`
	Dir   string `json:"dir,omitempty"`
	// Note, unless it is empty, has the command listed with it while it runs. Tag is a name to select it by.
	Note string `json:"note,omitempty"`
	Tag  string `json:"tag,omitempty"`

	// Timeout kills the command that long after its start. Zero is [Never].
	Timeout time.Duration `json:"timeout,omitempty"`
	// IdleTimeout kills it after that long with no one attached. Zero is [Never].
	IdleTimeout time.Duration `json:"idle_timeout,omitempty"`
	// TTL is how long it can be replayed after its end. With zero it is
	// forgotten once it has ended and no one is attached.
	TTL time.Duration `json:"ttl,omitempty"`

	KillOnDisconnect bool `json:"kill_on_disconnect,omitempty"`
	PTY              bool `json:"pty,omitempty"`
	// Background keeps the command from counting as activity.
	Background bool `json:"background,omitempty"`
	// CloseStdin has no effect with PTY.
	CloseStdin bool `json:"close_stdin,omitempty"`
	// Raw keeps the output's bytes as they are. Otherwise invalid UTF-8 is
	// replaced before it is buffered, and no chunk splits a character.
	Raw bool `json:"raw,omitempty"`
	// Cols and Rows size the pty. Zero means 80 and 24.
	Cols uint16 `json:"cols,omitempty"`
	Rows uint16 `json:"rows,omitempty"`
}

// Attach follows a command from the given offsets. An offset that has been
// overwritten resumes at the oldest byte left, and one past the end at the end.
type Attach struct {
	ID     string `json:"id"`
	Stdout int64  `json:"stdout"`
	Stderr int64  `json:"stderr"`
	// Running, unless it is zero, stands in for ID.
	Running Selector `json:"running,omitzero"`
}

// Started answers [Exec] and [Attach].
type Started struct {
	ID  string `json:"id"`
	PID int    `json:"pid"`
	PTY bool   `json:"pty,omitempty"`
	Raw bool   `json:"raw,omitempty"`
}

// Exited follows the last of a command's output.
type Exited struct {
	// Code is the exit status, or 128 plus the signal that ended the command.
	Code int `json:"code"`
	// Signal is that signal, or zero. Only an agent with [CapLogin] sets it.
	Signal int `json:"signal,omitempty"`
	// Cause is set if something ended the command. Its output then ends with a line that says so.
	Cause warren.ExitCause `json:"cause,omitempty"`
}

// Resize sets the size of a command's pty.
type Resize struct {
	Cols uint16 `json:"cols"`
	Rows uint16 `json:"rows"`
}

// Input feeds the data frames that follow it to a command's stdin.
type Input struct {
	ID string `json:"id"`
	// Close closes stdin at the end frame.
	Close bool `json:"close,omitempty"`
	// Running, unless it is zero, stands in for ID.
	Running Selector `json:"running,omitzero"`
}

// Kill sends SIGKILL to every process group in a command's session.
type Kill struct {
	ID string `json:"id"`
}

// Selector picks a running command by its pid, or else by its tag.
type Selector struct {
	PID int    `json:"pid,omitempty"`
	Tag string `json:"tag,omitempty"`
}

// Listed is a running command that has a note.
type Listed struct {
	Selector
	Note string `json:"note"`
}

// Steer does to a running command each thing that is set.
type Steer struct {
	Running    Selector `json:"running"`
	Resize     *Resize  `json:"resize,omitempty"`
	CloseStdin bool     `json:"close_stdin,omitempty"`
	// Signal goes to its process group. SIGKILL goes to its whole session.
	Signal int `json:"signal,omitempty"`
}
