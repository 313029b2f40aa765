package hostcheck

import (
	"os"
	"slices"
	"strings"
)

// Processor describes the host's CPU and kernel, which decide what a guest finds.
func Processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	first, _, _ := strings.Cut(string(info), "\n\n")
	facts := slices.DeleteFunc(strings.Split(first, "\n"), func(line string) bool {
		name, _, _ := strings.Cut(line, ":")
		return !slices.Contains([]string{"vendor_id", "cpu family", "model", "microcode", "flags"}, strings.TrimSpace(name))
	})
	return strings.Join(append(facts, string(release)), "\n")
}
