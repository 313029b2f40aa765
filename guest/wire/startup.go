package wire

import "github.com/warren-sandbox/warren"

// Startup is the command that the agent keeps running. With neither Command nor Argv, it keeps none.
type Startup struct {
	// Command is given to the shell, and Argv is run with none.
	Command string   `json:"command,omitempty"`
	Argv    []string `json:"argv,omitempty"`
	// Run applies from the command's next start.
	Run warren.RunConfig `json:"run,omitzero"`
}
