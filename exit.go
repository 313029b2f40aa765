package warren

// ExitCause says what ended a command that didn't end by itself. It is empty for one that did.
type ExitCause string

// The causes of a command's end.
const (
	// ExitOutOfMemory means that the guest's kernel killed one of the command's processes for lack
	// of memory. If a shell outlived that process, the exit code is the shell's, and may be 0.
	ExitOutOfMemory ExitCause = "out_of_memory"
	// ExitTimeout means that the command ran past its timeout.
	ExitTimeout ExitCause = "timeout"
	// ExitDisconnected means that it was left with no client for longer than it allowed.
	ExitDisconnected ExitCause = "disconnected"
	// ExitKilled means that a client asked for it to be killed.
	ExitKilled ExitCause = "killed"
	// ExitStopped means that its sandbox was stopped.
	ExitStopped ExitCause = "stopped"
)
