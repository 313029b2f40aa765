package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/node/vmm"
)

// stillFor is how long a sandbox must have given nothing back for the measure to end.
const stillFor = 20 * time.Second

// measureReclaim has a process fill a gibibyte and end, and follows what its sandbox then holds.
func measureReclaim(ctx context.Context, r *rig, m *Measure) error {
	if r.driverErr == nil && !r.usesKVM() {
		return skipped("this driver gives no memory back")
	}
	node, err := r.node(ctx)
	if err != nil {
		return err
	}
	sb, err := create(ctx, node.Admin, client.SandboxSpec{IdleTTLSeconds: new(3600)})
	if err != nil {
		return err
	}
	process := hypervisorOf(node, sb.Sandbox)
	before := guestMemory(process, sb.MemBytes, "Anonymous")
	// The guest may begin to give it back before the command's end is known, so it is weighed while the process waits for that.
	const fill = `python3 -uc 'data = bytearray(1 << 30); data[::4096] = b"x" * (1 << 18); print(end="."); input()'`
	var most int64
	stdin, weighed := io.Pipe()
	defer stdin.Close()
	weigh := writerFunc(func(p []byte) (int, error) {
		most = guestMemory(process, sb.MemBytes, "Anonymous")
		_, err := io.WriteString(weighed, "\n")
		return len(p), err
	})
	result, err := node.Admin.Run(ctx, sb.ID, client.Command{Line: fill, Timeout: time.Hour, Stdin: stdin, Stdout: weigh})
	if err != nil || result.ExitCode != 0 {
		return errors.Join(err, fmt.Errorf("fill the memory: %+v", result))
	}
	freed := time.Now()
	if most-before < 900<<20 {
		return fmt.Errorf("the gibibyte wasn't seen on the host, where the sandbox went from %d bytes to %d", before, most)
	}
	held := most
	changed := freed
	for time.Since(changed) < stillFor {
		if err := vmm.Sleep(ctx, time.Second); err != nil {
			return err
		}
		if now := guestMemory(process, sb.MemBytes, "Anonymous"); now < held-1<<20 {
			held = now
			changed = time.Now()
		}
	}
	if _, err := command(ctx, node.Admin, sb.Sandbox); err != nil {
		return err
	}
	m.values("A sandbox's own guest memory, before", mib, inMiB(before))
	m.values("Once a process has filled 1 GiB", mib, inMiB(most))
	m.values("In the end", mib, inMiB(held))
	m.times("Until then", changed.Sub(freed))
	m.atMost("What it keeps of that", 100*float64(held-before)/(1<<30), 10, "%")
	return nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
