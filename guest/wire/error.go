package wire

import "fmt"

// Code is the kind of an [Error].
type Code string

// The kinds of refusal.
const (
	CodeNotFound        Code = "not_found" // no such file
	CodeIsDirectory     Code = "is_directory"
	CodePermission      Code = "permission"
	CodeNoSpace         Code = "no_space"
	CodeInvalid         Code = "invalid"           // a bad argument, such as an unknown user
	CodeCommandNotFound Code = "command_not_found" // no command has that id
	CodeCommandExpired  Code = "command_expired"   // one had, and its output is gone
	CodeCommandTimeout  Code = "command_timeout"
	CodeTooManyCommands Code = "too_many_commands" // there is no room for another, and it didn't start
	CodeStdinClosed     Code = "stdin_closed"
	CodeUnsupported     Code = "unsupported"  // the agent is too old for the call
	CodeExists          Code = "exists"       // a file has that name already
	CodeMountFailed     Code = "mount_failed" // of a volume
	CodeFailed          Code = "failed"       // anything else
)

// Error is what a guest refuses a call with.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

// Errorf returns an [*Error].
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }
