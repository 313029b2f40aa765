// Package cowfs makes and clones the files that machines run on: writable
// disks, and the read-only files that many machines share.
//
// It is implementation, and no part of Warren's Go API.
package cowfs
