package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/nodeproc"
)

// workDir is where a sandbox's hypervisor has its sockets.
func workDir(node *nodeproc.Node, sb warren.Sandbox) string {
	return filepath.Join(node.DataDir(), "sandboxes", sb.ID, "machine-1", "vm")
}

// hypervisorOf returns its directory in /proc.
func hypervisorOf(node *nodeproc.Node, sb warren.Sandbox) string {
	dir, _ := os.Stat(workDir(node, sb))
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		if cwd, err := os.Stat(process + "/cwd"); err == nil && os.SameFile(cwd, dir) {
			return process
		}
	}
	return ""
}

// weigh returns the PSS of the sandboxes' guest memory, and the blocks of their writable disks.
func weigh(node *nodeproc.Node, all []warren.Sandbox) (memory, disk int64) {
	var disks []string
	for _, sb := range all {
		disks = append(disks, filepath.Join(workDir(node, sb), "disk"))
		memory += guestMemory(hypervisorOf(node, sb), "Pss")
	}
	_, disk = cowfs.Measure(disks)
	return memory, disk
}

// guestMemory sums a field of smaps over a hypervisor's mappings of its guest's memory.
func guestMemory(process, field string) (bytes int64) {
	smaps, _ := os.ReadFile(process + "/smaps")
	for _, mapping := range memoryMapping.Split(string(smaps), -1)[1:] {
		var kib int64
		_, rest, _ := strings.Cut(mapping, "\n"+field+":")
		_, _ = fmt.Sscan(rest, &kib)
		bytes += kib << 10
	}
	return bytes
}

// memoryMapping ends the line of a mapping of a guest's memory, as a zone or by copyonwrite.
var memoryMapping = regexp.MustCompile(`/vm/(memory|state/memory-ranges( \(deleted\))?)\n`)
