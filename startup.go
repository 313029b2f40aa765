package warren

import (
	"encoding/json"
	"slices"
)

// StartupCommand is a command that a sandbox keeps running. In JSON it is a string or an array. The zero value is none.
type StartupCommand struct {
	// Line is run by the sandbox's shell.
	Line string
	// Argv is a program and its arguments, which are run with no shell, in place of Line.
	Argv []string
}

// IsZero reports whether there is no command.
func (c StartupCommand) IsZero() bool { return c.Line == "" && len(c.Argv) == 0 }

// Equal reports whether two commands are the same.
func (c StartupCommand) Equal(other StartupCommand) bool {
	return c.Line == other.Line && slices.Equal(c.Argv, other.Argv)
}

// MarshalJSON writes an array or a string.
func (c StartupCommand) MarshalJSON() ([]byte, error) {
	if len(c.Argv) > 0 {
		return json.Marshal(c.Argv)
	}
	return json.Marshal(c.Line)
}

// UnmarshalJSON reads a string or an array of them.
func (c *StartupCommand) UnmarshalJSON(data []byte) error {
	*c = StartupCommand{}
	if json.Unmarshal(data, &c.Line) == nil {
		return nil
	}
	var argv []string
	if json.Unmarshal(data, &argv) != nil {
		return Invalidf("startup_command", "startup_command needs a string, or a list of strings, but got %.40s", data)
	}
	if len(argv) > 0 {
		c.Argv = argv
	}
	return nil
}
