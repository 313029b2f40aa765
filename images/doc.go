// Package images owns a node's root disks. It takes OCI images from registries,
// from a running containerd or from archives, and keeps them until nothing needs them.
//
// A root disk is packed or flattened. A packed one has only metadata, and shares the
// contents of its files with other images, through package packs. A flattened one is an
// ext4 file that has everything. The default image is flattened, and so is any image for a node that can't boot a packed one.
//
// The cache of layers is shared by all users, and a digest is no secret. So a caller gets
// a cached layer or image only after showing that it could have got the same bytes without the cache.
//
// It is implementation, and no part of Warren's Go API.
package images
