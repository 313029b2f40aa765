package assets

import (
	"bytes"
	"os"
	"slices"
	"strings"
)

// BootsPacked reports whether guests can have a packed root: their kernel needs EROFS, and must notice a device that is added.
func (a *Assets) BootsPacked() (bool, error) {
	kernel, err := os.ReadFile(a.Kernel)
	if err != nil {
		return false, err
	}
	// These are the names that EROFS gives its cache of inodes, and ACPI's hotplug driver its messages.
	hasFilesystem := hasEROFS(a.guestModules) || bytes.Contains(kernel, []byte("erofs_inode\x00"))
	return hasFilesystem && bytes.Contains(kernel, []byte("acpiphp: ")), nil
}

func hasEROFS(modules []string) bool {
	return slices.ContainsFunc(modules, func(path string) bool { return strings.HasSuffix(path, "-erofs.ko") })
}
