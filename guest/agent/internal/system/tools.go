package system

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

const moduleDir = "/lib/modules"

// showAgent gives the agent's program a path that outlasts the move to the image's root.
func showAgent() error {
	if err := os.MkdirAll(filepath.Dir(wire.AgentPath), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(wire.AgentPath, nil, 0o555); err != nil {
		return err
	}
	return unix.Mount("/init", wire.AgentPath, "", unix.MS_BIND, "")
}

// mountTools mounts the tools disk, and has the kernel load modules from it as they are needed.
func (s *System) mountTools() error {
	if !s.Tools {
		return nil
	}
	device := "/dev/vdb"
	if s.Root == wire.RootOnBlock {
		device = "/dev/vdc"
	}
	if err := awaitDevice(device); err != nil {
		return err
	}
	if err := mountAll("/", []mount{{device, wire.ToolsDir, "ext4", unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV, ""}}); err != nil {
		return err
	}
	release, err := os.ReadFile("/proc/sys/kernel/osrelease")
	if err != nil {
		return err
	}
	modules := filepath.Join(wire.ToolsModules, strings.TrimSpace(string(release)))
	if _, missing := os.Stat(modules); missing != nil {
		return nil
	}
	makeModuleDevices(modules)
	if err := os.WriteFile("/proc/sys/kernel/modprobe", []byte(wire.ToolsLibexec+"/modprobe"), 0); err != nil {
		return err
	}
	return linkModules(modules)
}

// linkModules puts the kernel's modules where modprobe looks, in place of those of an earlier boot's kernel.
// The directory itself is the sandbox's, since packages of headers add to it.
func linkModules(modules string) error {
	links, _ := filepath.Glob(moduleDir + "/*/*")
	for _, path := range links {
		target, _ := os.Readlink(path)
		if strings.HasPrefix(target, wire.ToolsModules+"/") && filepath.Dir(target) != modules {
			_ = os.Remove(path)
			_ = os.Remove(filepath.Dir(path))
		}
	}
	entries, err := os.ReadDir(modules)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		link := filepath.Join(moduleDir, filepath.Base(modules), entry.Name())
		if err := linkIfAbsent(link, filepath.Join(modules, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

// makeModuleDevices makes the devices, like /dev/fuse, whose first use loads their module.
func makeModuleDevices(modules string) {
	list, _ := os.ReadFile(filepath.Join(modules, "modules.devname"))
	for line := range strings.Lines(string(list)) {
		var (
			module, name string
			major, minor uint32
		)
		_, err := fmt.Sscanf(line, "%s %s c%d:%d", &module, &name, &major, &minor)
		if err != nil {
			continue
		}
		path := filepath.Join("/dev", name)
		_ = os.MkdirAll(filepath.Dir(path), 0o755)
		_ = unix.Mknod(path, unix.S_IFCHR|0o600, int(unix.Mkdev(major, minor)))
	}
}

// linkIfAbsent makes a symbolic link and its directory, unless something has its name.
func linkIfAbsent(path, target string) error {
	if _, err := os.Lstat(path); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.Symlink(target, path)
}
