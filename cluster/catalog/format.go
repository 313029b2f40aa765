package catalog

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/warren-sandbox/warren"
)

// FormatVersion is the newest version of commands and Raft snapshots. A release reads
// every version up to its own, and applies an old command as its writer did.
// Each version only adds to the last. Version 2 has captures, pauses, blueprints
// and AddSandboxes. Version 3 has links, shared sandboxes and system keys.
// Version 4 has proxy configs, secrets, approvals, and keys that can't approve.
// Version 5 has quotas and idempotency keys. Version 6 has nodes, the cluster's own
// record, copies, and the proposal that each command belongs to. Version 7 has interpreters.
// Version 8 has the cluster version, and the fields that are tagged since:"8". Version 9 has startup commands and build keys.
// Version 10 has the packs of snapshots. Version 11 has volumes and mounts.
// Version 12 has timeouts, public ports, secrets' labels, and the settings of E2B's builds.
const FormatVersion = 12

// E2BSince is the version from which every node serves E2B's protocol.
const E2BSince = 12

// PacksSince is the version from which every node can boot a packed image.
const PacksSince = 10

// ToolsSince is the version from which every node can resume a machine that has a tools disk.
const ToolsSince = 9

// OldestWritten is the version of the oldest release that this one can share a cluster with. A cluster starts out at it.
const OldestWritten = 7

// Unreadable returns a [warren.ErrUnavailable] once the catalog has something that
// this release can't read. The node's copy then stays as it was before that.
func (c *Catalog) Unreadable() error {
	if err := c.state.unreadable(); err != nil {
		return warren.Errorf(warren.ErrUnavailable, "node %s can't follow the catalog: %w", c.node, err)
	}
	return nil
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
		return fmt.Errorf("%s has format version %d, and this release reads up to version %d; "+
			"run the release that wrote it, or a newer one", what, head.Version, FormatVersion)
	}
	return fmt.Errorf("%s is from a newer release (%w); run the release that wrote it, or a newer one", what, refused)
}

func (cmd command) version() int       { return cmd.Version }
func (snap raftSnapshot) version() int { return snap.Version }
