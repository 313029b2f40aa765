// Package images owns a node's root disks. It takes OCI images from registries,
// from a running containerd or from archives, flattens each into one read-only
// ext4 file, and keeps those until nothing needs them.
//
// The cache is shared by all users, and a digest is no secret. So a caller gets
// a cached layer or image only after showing that it could have got the same
// bytes without the cache.
//
// It is implementation, and no part of Warren's Go API.
package images
