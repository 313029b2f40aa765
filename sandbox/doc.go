// Package sandbox is the life cycle of a sandbox, as pure functions of plain values.
// It reads no clock, disk or network.
//
//   - A [Record] is what the cluster knows of one sandbox.
//   - An [Event] is a request, or a report of something that happened. [Apply] is the
//     only way in which a record changes, and moves.go has the table of what it allows.
//   - [Next] compares a record with what a node has observed, and says what the node does next.
//   - [Status] says what users see.
//
// docs/concepts.md has the vocabulary and the diagrams. The package is
// implementation, and no part of Warren's Go API.
package sandbox
