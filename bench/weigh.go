package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/node/vmm"
)

// workDir is where a sandbox's hypervisor has its sockets.
func workDir(node *nodeproc.Node, sb warren.Sandbox) string {
	return filepath.Join(node.FilesDir(), "sandboxes", sb.ID, "machine-1", "vm")
}

// hypervisorOf returns its pid, or zero.
func hypervisorOf(node *nodeproc.Node, sb warren.Sandbox) int {
	var record struct{ Process struct{ PID int } }
	data, _ := os.ReadFile(filepath.Join(workDir(node, sb), "../machine.json"))
	_ = json.Unmarshal(data, &record)
	return record.Process.PID
}

// weigh returns the PSS of the sandboxes' guest memory, and the blocks of their writable disks.
func weigh(node *nodeproc.Node, all []warren.Sandbox) (memory, disk int64, _ error) {
	var disks []string
	for _, sb := range all {
		disks = append(disks, filepath.Join(workDir(node, sb), "disk"))
		own := guestMemory(hypervisorOf(node, sb), sb.MemBytes, "Pss")
		if own == 0 {
			return 0, 0, errNoMemory
		}
		memory += own
	}
	_, disk = cowfs.Measure(disks)
	return memory, disk, nil
}

var errNoMemory = errors.New("a guest's memory wasn't found on the host")

// guestMemory sums a field of smaps over a hypervisor's mappings of its guest's memory, which has that size.
// It is zero if that isn't found.
func guestMemory(pid int, size int64, field string) (bytes int64) {
	places, err := vmm.GuestMemory(pid, size)
	if err != nil {
		return 0
	}
	smaps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps", pid))
	var start, end int64
	for line := range strings.Lines(string(smaps)) {
		value, found := strings.CutPrefix(line, field+":")
		if !found {
			if mappingLine.MatchString(line) {
				_, _ = fmt.Sscanf(line, "%x-%x", &start, &end)
			}
			continue
		}
		var kib int64
		_, _ = fmt.Sscan(value, &kib)
		for address, length := range places {
			if start < address+length && address < end {
				bytes += kib << 10
				break
			}
		}
	}
	return bytes
}

// mappingLine matches the line with which smaps begins each mapping.
var mappingLine = regexp.MustCompile(`^[0-9a-f]{1,15}-`)
