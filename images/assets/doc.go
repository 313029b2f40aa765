// Package assets owns the assets directory: the guest kernel with its modules,
// the default image and the hypervisor. [Setup] fills it and [Load] reads it.
//
//	manifest.json            format version, and each file's relative path and size
//	kernel-<digest>/         vmlinux, guest/NN-name.ko, lab/NN-name.ko
//	tuned-<digest>/          vmlinux, which guests then boot in its place
//	image-<digest>/          disk/ for images.Link, and root.tar.zst, which it was made from
//	hypervisor-<digest>/     cloud-hypervisor
//
// A part is built aside, renamed into place and only then named by the
// manifest. No file is ever written in place, because nodes hard-link them.
//
// It is implementation, and no part of Warren's Go API.
package assets
