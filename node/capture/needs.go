package capture

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren/cluster/catalog"
)

var (
	// instructionSet picks, from a processor's flags, the instructions that programs
	// look for once and then rely on. Other flags change with the host's kernel.
	instructionSet = regexp.MustCompile(`^(s?sse.*|avx.*|amx.*|bmi\d|fma4?|f16c|v?aes|sha_ni|v?pclmulqdq|gfni|popcnt|abm|adx|movbe|cx16|rdtscp|xsave.*|fsgsbase)$`)
	release        = regexp.MustCompile(`\d+\.\d+`)
)

// hostFeatures returns the processor's vendor and instructions.
func hostFeatures() (features []string) {
	info, _ := os.ReadFile("/proc/cpuinfo")
	first, _, _ := strings.Cut(string(info), "\n\n")
	for line := range strings.Lines(first) {
		switch name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) {
		case "vendor_id":
			features = append(features, strings.TrimSpace(value))
		case "flags":
			features = append(features, slices.DeleteFunc(strings.Fields(value), func(flag string) bool { return !instructionSet.MatchString(flag) })...)
		}
	}
	return features
}

func (s *Store) canResume(m *Memory) error {
	if m.VMM != s.booter.Name || release.FindString(m.VMMVersion) != release.FindString(s.booter.Version) {
		return fmt.Errorf("holds memory that needs %s %s, and the node runs %s %s", m.VMM, m.VMMVersion, s.booter.Name, s.booter.Version)
	}
	lacking := slices.DeleteFunc(slices.Clone(m.CPUFeatures), func(f string) bool { return slices.Contains(s.features, f) })
	if len(lacking) > 0 {
		return fmt.Errorf("holds memory that needs a processor with %s, which the node lacks", strings.Join(lacking, ", "))
	}
	return nil
}

func platform(vmm, version string, features []string) catalog.Platform {
	return catalog.Platform{VMM: vmm + " " + release.FindString(version), CPU: strings.Join(features, " ")}
}

// Offers is what the node's saved memory needs, and so what it can resume.
func (s *Store) Offers() catalog.Platform {
	return platform(s.booter.Name, s.booter.Version, s.features)
}

// Needs is what the capture's memory resumes on.
func (c *Capture) Needs() catalog.Platform {
	if c == nil || c.Memory == nil {
		return catalog.Platform{}
	}
	return platform(c.Memory.VMM, c.Memory.VMMVersion, c.Memory.CPUFeatures)
}
