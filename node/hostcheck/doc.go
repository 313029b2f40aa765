// Package hostcheck finds out whether this machine can run sandboxes, and for
// each thing that it lacks, what that costs and how to get it.
//
// It is implementation, and no part of Warren's Go API.
package hostcheck
