package catalog

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/warren-sandbox/warren"
)

// FormatVersion is the newest version of commands and checkpoints. A release reads
// every version up to its own, and applies an old command as its writer did.
// Each version only adds to the last. Version 2 has captures, pauses, blueprints
// and AddSandboxes. Version 3 has links, shared sandboxes and system keys.
// Version 4 has proxy configs, secrets, approvals, and keys that can't approve.
// Version 5 has quotas and idempotency keys. Version 6 has nodes, the cluster's own
// record, copies, and the proposal that each command belongs to. Version 7 has interpreters.
const FormatVersion = 7

// LeastWritten is the version that is written for all that it can say, so that nodes can be upgraded one at a time.
const LeastWritten = 6

// FormatInUse is the newest version that this node has read, which any other must read too.
func (c *Catalog) FormatInUse() int {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.format
}

// Unreadable returns a [warren.ErrUnavailable] once the catalog has something that
// this release can't read. The node's copy then stays as it was before that.
func (c *Catalog) Unreadable() error {
	if err := c.state.unreadable(); err != nil {
		return warren.Errorf(warren.ErrUnavailable, "node %s can't follow the catalog: %w", c.node, err)
	}
	return nil
}

func versionFor(interpreters bool) int {
	if interpreters {
		return FormatVersion
	}
	return LeastWritten
}

func scripted(sb Sandbox) bool { return sb.InterpreterID != "" }

func (cmd command) leastVersion() int {
	return versionFor(cmd.PutInterpreter != nil || cmd.DeleteInterpreter != nil || slices.ContainsFunc(cmd.AddSandboxes, scripted) ||
		cmd.PutSandbox != nil && scripted(*cmd.PutSandbox) || cmd.PutApproval != nil && cmd.PutApproval.InterpreterID != "")
}

func (cp checkpoint) leastVersion() int {
	return versionFor(len(cp.Interpreters) > 0 || slices.ContainsFunc(cp.Sandboxes, scripted))
}

// decode refuses an unknown field as well as an unknown version: this release
// would drop that field from the next record it wrote.
func decode(what string, data []byte, v interface{ version() int }) error {
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	refused := dec.Decode(v)
	if refused == nil && v.version() >= 1 && v.version() <= FormatVersion {
		return nil
	}
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return fmt.Errorf("%s is damaged: %w", what, err)
	}
	if head.Version < 1 || head.Version > FormatVersion {
		return fmt.Errorf("%s has format version %d, and this release reads up to version %d; run the release that wrote it, or a newer one", what, head.Version, FormatVersion)
	}
	return fmt.Errorf("%s is from a newer release (%w); run the release that wrote it, or a newer one", what, refused)
}

func (cmd command) version() int   { return cmd.Version }
func (cp checkpoint) version() int { return cp.Version }
