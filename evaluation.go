package warren

import (
	"encoding/json"
	"fmt"
)

// EvaluationStatus says how far a script has got.
type EvaluationStatus string

// The statuses of an evaluation.
const (
	EvaluationDone    EvaluationStatus = "done"
	EvaluationWaiting EvaluationStatus = "waiting"
	EvaluationFailed  EvaluationStatus = "failed"
)

// Evaluation is the run of one piece of code in an interpreter. All its text comes
// from the script, so escape it before showing it.
type Evaluation struct {
	Status EvaluationStatus `json:"status"`
	// Result is the value of the last expression, once it is done. That of undefined is null.
	Result json.RawMessage `json:"result"`
	// Pending has the calls that wait for the caller's answers.
	Pending []ToolCall `json:"pending"`
	// Held has the calls that wait for a person's approval, and Running those that a node is making.
	Held    []ToolCall `json:"held,omitempty"`
	Running []ToolCall `json:"running,omitempty"`
	// Console is all that the evaluation has logged.
	Console string `json:"console"`
	// Error is nil unless it has failed.
	Error *ScriptError `json:"error"`
}

// ToolCall is a script's call of a tool. Its arguments match the tool's schema.
type ToolCall struct {
	// ID is never used again by the same interpreter.
	ID   string          `json:"id"`
	Name string          `json:"name"`
	Args json.RawMessage `json:"args"`
	// ApprovalID is set while the call is held.
	ApprovalID string `json:"approval_id,omitempty"`
}

// ToolResult answers a [ToolCall]. The call rejects if Error is set, and otherwise returns Value.
type ToolResult struct {
	ID    string          `json:"id"`
	Value json.RawMessage `json:"value,omitempty"`
	Error string          `json:"error,omitempty"`
	// Kind is that of Error, and is [KindToolFailed] if it is empty.
	Kind ErrorKind `json:"kind,omitempty"`
}

// ErrorKind says why an evaluation or a call failed.
type ErrorKind string

// The kinds of error that end an evaluation.
const (
	KindException   ErrorKind = "exception"
	KindSyntax      ErrorKind = "syntax"
	KindTimeLimit   ErrorKind = "time_limit"
	KindMemoryLimit ErrorKind = "memory_limit"
	KindStackLimit  ErrorKind = "stack_limit"
	KindOutputLimit ErrorKind = "output_limit"
	// KindStalled is for a script that awaits what nothing can settle.
	KindStalled   ErrorKind = "stalled"
	KindCancelled ErrorKind = "cancelled"
	// KindCrashed is for a fault of the engine.
	KindCrashed ErrorKind = "crashed"
)

// The kinds of error that a call rejects with. One that isn't caught ends the evaluation.
const (
	KindNotGranted    ErrorKind = "not_granted"
	KindBadArguments  ErrorKind = "bad_arguments"
	KindCallLimit     ErrorKind = "call_limit"
	KindInFlightLimit ErrorKind = "in_flight_limit"
	KindToolFailed    ErrorKind = "tool_failed"
	KindDenied        ErrorKind = "denied"
	// KindOutcomeUnknown is for a call that was being made when its host stopped. It may have had its effect.
	KindOutcomeUnknown ErrorKind = "outcome_unknown"
)

// ScriptError is why an evaluation failed.
type ScriptError struct {
	Kind ErrorKind `json:"kind"`
	// Name is that of the JavaScript error, if there is one.
	Name    string `json:"name,omitempty"`
	Message string `json:"message"`
	// Line and Column count from 1 in the evaluation's code. They are 0 if the place isn't known.
	Line   int `json:"line,omitempty"`
	Column int `json:"column,omitempty"`
	// Stack calls the code of an interpreter's Nth evaluation eval-N.
	Stack string `json:"stack,omitempty"`
}

func (e *ScriptError) Error() string {
	text := e.Message
	if e.Name != "" {
		text = e.Name + ": " + text
	}
	if e.Line > 0 {
		text = fmt.Sprintf("line %d: %s", e.Line, text)
	}
	return text
}
