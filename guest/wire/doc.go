// Package wire owns the protocol between a host and a guest's agent, and the
// facts of a guest's boot that both must agree on.
//
// The protocol is a stored format, because every memory snapshot freezes an
// agent. A frame type, a JSON field or a capability may be added; none may be
// renumbered, renamed or given another meaning. docs/guest.md describes it.
//
// It is implementation, and no part of Warren's Go API.
package wire
