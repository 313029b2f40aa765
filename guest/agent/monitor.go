package agent

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"
)

// monitorSlack is one of the kernel's ticks.
const monitorSlack = 4 * time.Millisecond

// calmMonitor lets the timers of Go's monitor thread wait for the kernel's next tick. While the agent
// works, that thread would wake every 20 µs, and each of its timers takes several exits to the host.
func calmMonitor() {
	entries, _ := os.ReadDir("/proc/self/task")
	var threads []int
	for _, entry := range entries {
		id, _ := strconv.Atoi(entry.Name())
		threads = append(threads, id)
	}
	slices.Sort(threads)
	// It is the first that the runtime starts.
	if len(threads) > 1 {
		_ = os.WriteFile(fmt.Sprintf("/proc/%d/timerslack_ns", threads[1]), fmt.Append(nil, monitorSlack.Nanoseconds()), 0)
	}
}
