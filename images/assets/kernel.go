package assets

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/warren-sandbox/warren"
)

const (
	kernelFile = "vmlinux"
	// maxKernel bounds a kernel or a module. It has room for debug information.
	maxKernel = 1 << 30
)

func (s *setup) ensureKernel(ctx context.Context) error {
	if s.Kernel != "" {
		return s.install(ctx, "kernel", &s.manifest.Kernel, s.buildOwnKernel)
	}
	kept := s.manifest.Kernel
	isDebians := kept != nil && strings.HasPrefix(kept.Source, kernelPackagePrefix)
	lacksModules := isDebians && (!kept.has(treeFile) && s.Tools == ToolsAuto || !hasEROFS(kept.list(s.Dir, guestModuleDir)))
	if kept != nil && !s.Refresh && !lacksModules {
		return nil
	}
	s.Log.Info("downloading Debian's cloud kernel")
	err := s.install(ctx, "kernel", &s.manifest.Kernel, s.buildDebianKernel)
	switch {
	case err == nil:
		return nil
	case kept != nil && !s.Refresh && ctx.Err() == nil:
		s.Log.Warn("some of the kernel's modules couldn't be had, so containers may have no network "+
			"and images may share no files; run setup again to retry", "error", err)
		return nil
	}
	return warren.Errorf(warren.ErrUnavailable,
		"get Debian's kernel: %w\nOther ways are --debian-mirror URL, --kernel FILE, or a copy of another machine's assets directory", err)
}

func (s *setup) buildOwnKernel(ctx context.Context, out, scratch string) (string, error) {
	if err := unpackKernel(ctx, out, s.Kernel); err != nil {
		return "", warren.Invalidf("kernel", "--kernel %s: %w", s.Kernel, err)
	}
	if s.KernelModules != "" {
		if err := addModules(ctx, out, scratch, s.KernelModules); err != nil {
			return "", warren.Invalidf("kernel-modules", "--kernel-modules %s: %w", s.KernelModules, err)
		}
	}
	return filepath.Base(s.Kernel), nil
}

func (s *setup) buildDebianKernel(ctx context.Context, out, scratch string) (string, error) {
	name, root, err := s.fetchKernelPackage(ctx, scratch)
	if err != nil {
		return "", err
	}
	release := name[len(kernelPackagePrefix):]
	if err := unpackKernel(ctx, out, filepath.Join(root, "boot", "vmlinuz-"+release)); err != nil {
		return "", err
	}
	modules := filepath.Join(root, "usr/lib/modules", release)
	if _, err := os.Stat(modules); err != nil {
		modules = filepath.Join(root, "lib/modules", release)
	}
	return name, addModules(ctx, out, scratch, modules)
}

// unpackKernel writes the ELF kernel that path is, or holds, into out.
func unpackKernel(ctx context.Context, out, path string) error {
	data, err := readFile(path, maxKernel)
	if err != nil {
		return err
	}
	if !bytes.HasPrefix(data, []byte(elf.ELFMAG)) {
		payload, err := bzImagePayload(data)
		if err != nil {
			return err
		}
		if data, err = decompress(ctx, payload); err != nil {
			return err
		}
	}
	if err := checkPVH(data); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(out, kernelFile), data, 0o444)
}

// bzImagePayload finds the compressed kernel by the header of Linux's x86 boot protocol.
func bzImagePayload(image []byte) ([]byte, error) {
	const (
		setupSectorsAt = 0x1f1
		magicAt        = 0x202
		offsetAt       = 0x248
		lengthAt       = 0x24c
		sizeSuffix     = 4 // the build appends the uncompressed size
	)
	if len(image) < lengthAt+4 || string(image[magicAt:magicAt+4]) != "HdrS" {
		return nil, errors.New("not an x86 Linux kernel, as ELF (vmlinux) or bzImage (vmlinuz)")
	}
	start := (int64(image[setupSectorsAt])+1)*512 + int64(binary.LittleEndian.Uint32(image[offsetAt:]))
	end := start + int64(binary.LittleEndian.Uint32(image[lengthAt:]))
	if end > int64(len(image)) || end-start < sizeSuffix {
		return nil, errors.New("the bzImage is cut short")
	}
	if payload := image[start:end]; bytes.HasPrefix(payload, []byte(gzipMagic)) {
		return payload, nil // gzip ends with that size anyway
	}
	return image[start : end-sizeSuffix], nil
}

// checkPVH looks for the ELF note that gives the entry point which both hypervisors use.
func checkPVH(kernel []byte) error {
	const phys32Entry = 18
	f, err := elf.NewFile(bytes.NewReader(kernel))
	if err != nil {
		return fmt.Errorf("not a whole ELF file: %w", err)
	}
	if f.Machine != elf.EM_X86_64 {
		return fmt.Errorf("the kernel is for %s, not amd64", f.Machine)
	}
	pad := func(n uint32) int { return (int(n) + 3) &^ 3 }
	for _, segment := range f.Progs {
		if segment.Type != elf.PT_NOTE {
			continue
		}
		notes, err := io.ReadAll(segment.Open())
		if err != nil {
			return err
		}
		for len(notes) >= 16 {
			nameSize, valueSize := binary.LittleEndian.Uint32(notes), binary.LittleEndian.Uint32(notes[4:])
			if binary.LittleEndian.Uint32(notes[8:]) == phys32Entry && string(notes[12:16]) == "Xen\x00" {
				return nil
			}
			notes = notes[min(len(notes), 12+pad(nameSize)+pad(valueSize)):]
		}
	}
	return errors.New("the kernel has no PVH entry point; build it with CONFIG_PVH=y")
}

// readFile reads a regular file of at most limit bytes.
func readFile(path string, limit int64) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > limit {
		return nil, fmt.Errorf("%s is not a regular file of at most %d MiB", path, limit>>20)
	}
	return os.ReadFile(path)
}
