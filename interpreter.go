package warren

import (
	"encoding/json"
	"time"
)

// InterpreterStatus says whether an interpreter can take an evaluation.
type InterpreterStatus string

// The statuses of an interpreter.
const (
	InterpreterIdle    InterpreterStatus = "idle"
	InterpreterWaiting InterpreterStatus = "waiting"
)

// Interpreter runs JavaScript with no machine. It is private to the user who created it.
type Interpreter struct {
	ID     string            `json:"id"`
	Name   string            `json:"name"`
	Status InterpreterStatus `json:"status"`
	// ForkedFrom is the ID of the interpreter that it is a fork of, which may be gone.
	ForkedFrom string `json:"forked_from,omitempty"`
	// Node names the node that runs it.
	Node string `json:"node"`
	// Replicas counts the copies of its state, and Replicated says that there are enough. The API fills them in.
	Replicas   int  `json:"replicas"`
	Replicated bool `json:"replicated"`

	Capabilities Capabilities `json:"capabilities"`
	// ProxyConfig is nil if it has none, and to all but its creator.
	ProxyConfig *ProxyConfig `json:"proxy_config,omitempty"`
	// RuleOfTwo is filled in by the API.
	RuleOfTwo *RuleOfTwo        `json:"rule_of_two,omitempty"`
	Limits    InterpreterLimits `json:"limits"`
	// DeleteAfterIdleSeconds deletes it that long after UpdatedAt. Zero means never.
	DeleteAfterIdleSeconds int `json:"delete_after_idle_seconds"`

	CreatedAt time.Time `json:"created_at"`
	// UpdatedAt is when its script last ran.
	UpdatedAt time.Time `json:"updated_at"`
	CreatedBy string    `json:"created_by"`
}

// InterpreterSpec is what an interpreter is created with. None of it can be changed later.
type InterpreterSpec struct {
	Name         string       `json:"name,omitempty"`
	Tools        []Tool       `json:"tools,omitempty"`
	Capabilities Capabilities `json:"capabilities,omitzero"`
	// ProxyConfig governs fetch. The sandboxes that a script creates get it too, less its credentials.
	ProxyConfig *ProxyConfig      `json:"proxy_config,omitempty"`
	Limits      InterpreterLimits `json:"limits,omitzero"`
	// DeleteAfterIdleSeconds is the node's default if it is nil, which is never unless its operator has set one.
	DeleteAfterIdleSeconds *int `json:"delete_after_idle_seconds,omitempty"`
}

// Tool is a function that a script can call, and that the interpreter's creator answers.
type Tool struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// InputSchema is a JSON Schema that the arguments must match. OutputSchema only serves the declarations.
	InputSchema  json.RawMessage `json:"input_schema,omitempty"`
	OutputSchema json.RawMessage `json:"output_schema,omitempty"`
	// NeedsApproval holds each call until a person decides.
	NeedsApproval bool `json:"needs_approval,omitempty"`
}

// Capabilities are the tools that a node answers itself. Nil is not granted.
type Capabilities struct {
	Fetch   *FetchCapability   `json:"fetch,omitempty"`
	Sandbox *SandboxCapability `json:"sandbox,omitempty"`
}

// FetchCapability lets a script send HTTP requests, under its interpreter's [ProxyConfig].
type FetchCapability struct {
	NeedsApproval bool `json:"needs_approval,omitempty"`
}

// SandboxCapability lets a script create, run, fork and delete sandboxes as its interpreter's creator.
type SandboxCapability struct {
	NeedsApproval bool `json:"needs_approval,omitempty"`
	// MaxSandboxes bounds those that it has made and that still exist. Zero means 8.
	MaxSandboxes int `json:"max_sandboxes,omitempty"`
	// Snapshots are those that it may create from, the first by default. Empty means the default snapshot.
	Snapshots []string `json:"snapshots,omitempty"`
	// Sandboxes are lent to it: it may run commands in them and fork them, and not delete them.
	Sandboxes []string `json:"sandboxes,omitempty"`
	// VCPUs and MemBytes size those that it creates. Zero means the snapshot's size.
	VCPUs    int   `json:"vcpus,omitempty"`
	MemBytes int64 `json:"mem_bytes,omitempty"`
}

// InterpreterLimits bound a script. In a request, a zero is the default.
type InterpreterLimits struct {
	MemBytes int64 `json:"mem_bytes,omitempty"`
	// RunningSeconds and Calls are for each evaluation. Waiting isn't running.
	RunningSeconds float64 `json:"running_seconds,omitempty"`
	Calls          int     `json:"calls,omitempty"`
	CallsInFlight  int     `json:"calls_in_flight,omitempty"`
	// OutputBytes bounds each of the result, the console, a call's arguments and a built-in's answer.
	OutputBytes int `json:"output_bytes,omitempty"`
}
