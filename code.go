package warren

import "encoding/json"

// Code is what to run in a Jupyter kernel of a sandbox that was created from [JupyterSnapshot].
type Code struct {
	Code string `json:"code"`
	// ContextID names a kernel that was made through E2B's protocol. If it is empty, Language chooses.
	ContextID string `json:"context_id,omitempty"`
	// Language is python if it is empty, or bash, javascript, typescript, or that of a kernel that has been installed.
	Language string `json:"language,omitempty"`
	// EnvVars last for this execution.
	EnvVars map[string]string `json:"env_vars,omitempty"`
	// TimeoutSeconds is when to interrupt the code. Zero is never.
	TimeoutSeconds int32 `json:"timeout_seconds,omitempty"`
}

// The types of a [CodeEvent].
const (
	CodeStdout = "stdout"
	CodeStderr = "stderr"
	// CodeResult is something that the code displayed, or the value of its last line.
	CodeResult = "result"
	CodeError  = "error"
	CodeEnd    = "end_of_execution"
)

// CodeEvent is one thing that came of some [Code]. It is the guest's word. Skip a type that you don't know.
type CodeEvent struct {
	Type string `json:"type"`
	// Text is output, or a result as plain text.
	Text string `json:"text,omitempty"`

	// A result has those of these formats that its value offers.
	HTML     string `json:"html,omitempty"`
	Markdown string `json:"markdown,omitempty"`
	SVG      string `json:"svg,omitempty"`
	PNG      []byte `json:"png,omitempty"`
	JPEG     []byte `json:"jpeg,omitempty"`
	// Data has a table's columns, by their names.
	Data json.RawMessage `json:"data,omitempty"`
	// IsMainResult marks the value of the last line.
	IsMainResult bool `json:"is_main_result,omitempty"`

	// Name, Value and Traceback are an error's.
	Name      string `json:"name,omitempty"`
	Value     string `json:"value,omitempty"`
	Traceback string `json:"traceback,omitempty"`
}
