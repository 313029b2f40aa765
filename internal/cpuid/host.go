package cpuid

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// instruction picks, from a processor's flags, the instructions that programs look for once
// and then rely on. They matter besides the registers, because Cloud Hypervisor compares
// neither the vendor nor the kinds of XSAVE.
var instruction = regexp.MustCompile(
	`^(s?sse.*|avx.*|amx.*|bmi\d|fma4?|f16c|v?aes|sha_ni|v?pclmulqdq|gfni|popcnt|abm|adx|movbe|cx16|rdtscp|xsave.*|fsgsbase)$`)

// Host returns the words for this host: the processor's vendor and instructions, and then the
// registers that KVM offers. Where this process has no KVM there are no registers.
func Host() ([]string, error) { return host("/proc/cpuinfo", "/dev/kvm") }

func host(cpuinfoPath, device string) ([]string, error) {
	cpuinfo, err := os.ReadFile(cpuinfoPath)
	if err != nil {
		return nil, fmt.Errorf("read the processor's features: %w", err)
	}
	words := processorWords(string(cpuinfo))

	kvm, err := os.OpenFile(device, os.O_RDWR, 0)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission), errors.Is(err, unix.ENODEV), errors.Is(err, unix.ENXIO):
		return words, nil
	case err != nil:
		return nil, fmt.Errorf("ask KVM for the processor's features: %w", err)
	}
	defer kvm.Close()
	entries, err := supported(kvm)
	if err != nil {
		return nil, fmt.Errorf("ask %s for the processor's features: %w", device, err)
	}
	return append(words, registerWords(entries)...), nil
}

func processorWords(cpuinfo string) (words []string) {
	first, _, _ := strings.Cut(cpuinfo, "\n\n")
	for line := range strings.Lines(first) {
		name, value, _ := strings.Cut(line, ":")
		switch strings.TrimSpace(name) {
		case "vendor_id":
			words = append(words, strings.TrimSpace(value))
		case "flags":
			for flag := range strings.FieldsSeq(value) {
				if instruction.MatchString(flag) {
					words = append(words, flag)
				}
			}
		}
	}
	return words
}

// entry is Linux's struct kvm_cpuid_entry2.
type entry struct {
	leaf, subleaf uint32
	_             uint32
	values        [4]uint32
	_             [3]uint32
}

func supported(kvm *os.File) ([]entry, error) {
	const kvmGetSupportedCPUID = 0xc008ae05
	// This is struct kvm_cpuid2, with room for KVM_MAX_CPUID_ENTRIES.
	var list struct {
		count   uint32
		_       uint32
		entries [256]entry
	}
	list.count = uint32(len(list.entries))
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, kvm.Fd(), kvmGetSupportedCPUID, uintptr(unsafe.Pointer(&list)))
	if errno != 0 {
		return nil, errno
	}
	return list.entries[:list.count], nil
}

// registerWords gives each register as Cloud Hypervisor would save it, given KVM's entries.
func registerWords(entries []entry) (words []string) {
	for _, r := range registers {
		var value uint32
		i := slices.IndexFunc(entries, func(e entry) bool { return e.leaf == r.leaf && e.subleaf == r.subleaf })
		if i >= 0 {
			value = (entries[i].values[r.column] | r.forced) &^ r.hidden
		}
		if r.most != 0 {
			value = min(value, r.most)
		}
		words = append(words, r.word(value))
	}
	return words
}
