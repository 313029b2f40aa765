package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/warren-sandbox/warren/client"
)

const filledMiB = 128

// measureFill counts the faults of a new sandbox's program that fills fresh memory. Those of its start are among them.
func measureFill(ctx context.Context, r *rig, m *Measure) error {
	if r.driverErr == nil && !r.usesKVM() {
		return errNeedsKVM
	}
	node, err := r.node(ctx)
	if err != nil {
		return err
	}
	var (
		times []time.Duration
		all   []counts
	)
	for range r.Rounds {
		sb, err := create(ctx, node.Admin, client.SandboxSpec{})
		if err != nil {
			return err
		}
		w, err := inSandbox(node, sb.Sandbox).work(ctx, fmt.Sprintf("dd if=/dev/zero of=/dev/null bs=%dM count=1 status=none", filledMiB))
		if err != nil {
			return err
		}
		remove(ctx, node.Admin, sb.Sandbox)
		times, all = append(times, w.took), append(all, w.counts)
	}
	m.times("Filling 128 MiB", times...)
	faults := m.counted("Its hypervisor", all...)
	if faults == 0 {
		return errNoCounts
	}
	m.atMost("KVM's faults for each MiB", faults/filledMiB, 32, count)
	return nil
}
