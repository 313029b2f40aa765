package vmm

import (
	"testing"
	"time"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestEachKindOfWorkCountsByItself(t *testing.T) {
	start := time.Unix(1e9, 0)
	before := Counters{At: start, CPU: time.Hour, DiskWritten: start, PacketsSent: 7}
	for name, c := range map[string]struct {
		change func(*Counters)
		worked bool
	}{
		"nothing":               {func(*Counters) {}, false},
		"the kernel's timers":   {func(c *Counters) { c.CPU += 500 * time.Millisecond }, false},
		"two seconds computing": {func(c *Counters) { c.CPU += 2 * time.Second }, true},
		"one write":             {func(c *Counters) { c.DiskWritten = start.Add(time.Second) }, true},
		"one packet":            {func(c *Counters) { c.PacketsSent++ }, true},
	} {
		after := before
		after.At = start.Add(150 * time.Second)
		c.change(&after)
		testenv.Equal(t, name, after.WorkedSince(before), c.worked)
	}
}
