// Package cowfs makes, clones and measures the files that machines run on:
// writable disks, memory images with their diffs, and the read-only files that
// many machines share.
//
// It is implementation, and no part of Warren's Go API.
package cowfs
