// Package assets owns the assets directory: the guest kernel with its modules,
// the default image, the tools disk and the hypervisor. [Setup] fills it and [Load] reads it.
//
//	manifest.json            format version, and each file's relative path and size
//	kernel-<digest>/         vmlinux, guest/NN-name.ko, lab/NN-name.ko, and all its modules in tools.tar.zst
//	tuned-<digest>/          vmlinux, which guests then boot in its place
//	image-<digest>/          disk/ for images.Link
//	docker-<digest>/         tools.tar.zst
//	buildkit-<digest>/       tools.tar.zst
//	tools-<digest>/          tools.ext4, which joins those three archives
//	hypervisor-<digest>/     cloud-hypervisor
//
// A part is built aside, renamed into place and only then named by the
// manifest. No file is ever written in place, because nodes hard-link them.
//
// It is implementation, and no part of Warren's Go API.
package assets
