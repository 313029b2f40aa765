// Package interp runs JavaScript that nobody trusts, in QuickJS in WebAssembly. A script
// has no files, network, environment or modules: only the tools that its host grants.
//
// An [Engine] is loaded once, and makes any number of interpreters. An [Interpreter]
// keeps its variables from one evaluation to the next. A [Tool] is either a Go function,
// or is answered later with [Interpreter.Resume], for which the interpreter can be saved
// and restored in another process.
//
// What a script does wrong is in [Evaluation.Error]. A Go error means that the host did,
// and is of one of package warren's classes.
package interp

import "github.com/warren-sandbox/warren"

// These are the service's types too.
type (
	// Evaluation is the run of one piece of code.
	Evaluation = warren.Evaluation
	// Call is a script's call of a tool.
	Call = warren.ToolCall
	// Result answers a call.
	Result = warren.ToolResult
)
