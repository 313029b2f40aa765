package assets

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	guestModuleDir = "guest"
	labModuleDir   = "lab"

	// guestDrivers are what a guest can't do without. Each adds to a cold boot.
	guestDrivers = "virtio_pci virtio_blk virtio_net vmw_vsock_virtio_transport virtio_pmem nd_pmem ext4 overlay"
	// guestExtras are loaded if the kernel has them as modules.
	guestExtras = "crc32c_generic virtio_console virtio_balloon vmgenid erofs"
	// labDrivers make the kernel a host for guests on an emulated AMD processor, with reflinks
	// and with what egress and its tests need.
	labDrivers = "virtio_blk kvm_amd tun loop crc32c_generic xfs nf_tables nft_tproxy veth"
)

// moduleTree is a directory like /lib/modules/RELEASE.
type moduleTree struct {
	// paths holds each module's file, by module name.
	paths map[string]string
	// builtin is nil if the tree doesn't say what the kernel has built in.
	builtin map[string]bool
}

type module struct {
	name string
	data []byte
}

// addModules gives the kernel in out its modules, from the tree at dir: some for the initramfs, and all for the tools disk.
func addModules(ctx context.Context, out, scratch, dir string) error {
	if err := pickModules(ctx, out, dir); err != nil {
		return err
	}
	kernel, err := os.ReadFile(filepath.Join(out, kernelFile))
	if err != nil {
		return err
	}
	release := kernelRelease.FindSubmatch(kernel)
	if release == nil {
		return errors.New("the kernel doesn't say which release it is")
	}
	tools := filepath.Join(scratch, "tools")
	target := filepath.Join(onToolsDisk(tools, wire.ToolsModules), string(release[1]))
	err = fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		return copyInto(filepath.Join(target, path), filepath.Join(dir, path), 0o644)
	})
	if err != nil {
		return err
	}
	return packTree(out, tools)
}

// pickModules copies what the guest and the lab need from the tree at dir into
// out, uncompressed, and named so that each sorts after those it depends on.
func pickModules(ctx context.Context, out, dir string) error {
	tree, err := readModuleTree(dir)
	if err != nil {
		return err
	}
	for name := range strings.FieldsSeq(guestDrivers) {
		if tree.builtin != nil && !tree.builtin[name] && tree.paths[name] == "" {
			return fmt.Errorf("guests need %s, which this kernel has neither built in nor as a module", name)
		}
	}
	for folder, names := range map[string]string{guestModuleDir: guestExtras + " " + guestDrivers, labModuleDir: labDrivers} {
		modules, err := tree.load(ctx, strings.Fields(names))
		if err != nil {
			return err
		}
		if err := os.Mkdir(filepath.Join(out, folder), 0o755); err != nil {
			return err
		}
		for i, m := range modules {
			if err := os.WriteFile(filepath.Join(out, folder, fmt.Sprintf("%02d-%s.ko", i, m.name)), m.data, 0o444); err != nil {
				return err
			}
		}
	}
	return nil
}

func readModuleTree(dir string) (moduleTree, error) {
	tree := moduleTree{paths: map[string]string{}}
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if name, ok := moduleName(path); err == nil && ok && !entry.IsDir() {
			if tree.paths[name] != "" && filepath.Dir(tree.paths[name]) != filepath.Join(dir, filepath.Dir(path)) &&
				strings.Contains(path, "/kernel/") {
				return errors.New("it holds the modules of several kernels; give one, like /lib/modules/RELEASE")
			}
			tree.paths[name] = filepath.Join(dir, path)
		}
		return err
	})
	if err != nil {
		return tree, err
	}
	list, err := os.ReadFile(filepath.Join(dir, "modules.builtin"))
	if errors.Is(err, fs.ErrNotExist) {
		if len(tree.paths) == 0 {
			return tree, errors.New("it holds no modules; give a directory like /lib/modules/RELEASE")
		}
		return tree, nil
	}
	tree.builtin = map[string]bool{}
	for path := range strings.FieldsSeq(string(list)) {
		name, _ := moduleName(path)
		tree.builtin[name] = true
	}
	return tree, err
}

// moduleName gives the kernel's name for a module file, in which - and _ are the same.
func moduleName(path string) (string, bool) {
	name, suffix, ok := strings.Cut(filepath.Base(path), ".ko")
	ok = ok && (suffix == "" || suffix == ".xz" || suffix == ".zst" || suffix == ".gz")
	return strings.ReplaceAll(name, "-", "_"), ok
}

// load returns those of names that are modules, each after all that it depends on.
func (t moduleTree) load(ctx context.Context, names []string) ([]module, error) {
	var ordered []module
	seen := map[string]bool{}
	var visit func(name string) error
	visit = func(name string) error {
		if seen[name] || t.paths[name] == "" {
			return nil
		}
		seen[name] = true
		data, depends, err := readModule(ctx, t.paths[name])
		if err != nil {
			return fmt.Errorf("module %s: %w", name, err)
		}
		for _, other := range depends {
			if t.paths[other] == "" && !t.builtin[other] {
				return fmt.Errorf("module %s needs %s, which is missing", name, other)
			}
			if err := visit(other); err != nil {
				return err
			}
		}
		ordered = append(ordered, module{name, data})
		return nil
	}
	for _, name := range names {
		if err := visit(name); err != nil {
			return nil, err
		}
	}
	return ordered, nil
}

// readModule returns a module and its dependencies. It takes those from the module itself, because a package
// that was never installed has no modules.dep.
func readModule(ctx context.Context, path string) (data []byte, depends []string, err error) {
	data, err = readFile(path, maxKernel)
	if err == nil && filepath.Ext(path) != ".ko" {
		data, err = decompress(ctx, data)
	}
	if err != nil {
		return nil, nil, err
	}
	f, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, nil, fmt.Errorf("not a whole ELF file: %w", err)
	}
	section := f.Section(".modinfo")
	if section == nil {
		return nil, nil, errors.New("not a kernel module")
	}
	info, err := section.Data()
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok && list != "" {
			depends = strings.Split(strings.ReplaceAll(list, "-", "_"), ",")
		}
	}
	return data, depends, err
}
