package bench

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/node/ownfs"
)

// Hardware is the machine that a run was on.
type Hardware struct {
	CPU        string `json:"cpu"`
	Processors int    `json:"processors"`
	MemBytes   int64  `json:"mem_bytes"`
	Kernel     string `json:"kernel"`
	// Virtual says that it runs under a hypervisor itself.
	Virtual bool `json:"virtual"`
}

func describeHardware() Hardware {
	cpu := readFields("/proc/cpuinfo")
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return Hardware{
		CPU: cpu["model name"], Processors: runtime.NumCPU(), MemBytes: readFields("/proc/meminfo").bytes("MemTotal"),
		Kernel: strings.TrimSpace(string(kernel)), Virtual: slices.Contains(strings.Fields(cpu["flags"]), "hypervisor"),
	}
}

// fields are the lines of a file in /proc, by what is before their colons.
type fields map[string]string

func readFields(path string) fields {
	data, _ := os.ReadFile(path)
	f := fields{}
	for line := range strings.Lines(string(data)) {
		name, value, _ := strings.Cut(line, ":")
		f[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return f
}

func (f fields) number(name string) (n int64) {
	_, _ = fmt.Sscan(f[name], &n)
	return n
}

// bytes reads a field that is in kB.
func (f fields) bytes(name string) int64 { return f.number(name) << 10 }

func describeStorage(dir string) string {
	if has, _ := cowfs.Reflinks(dir); has {
		return "a filesystem with reflinks"
	}
	if err := ownfs.Check(dir, nil); err != nil {
		return fmt.Sprintf("a filesystem with no reflinks, which slows forks (%v)", err)
	}
	return "an XFS of its own, over a filesystem with no reflinks"
}
