package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/node/vmm"
)

// stockMemory is small, which favours the stock restores: their time grows with it, and a clone's hardly does.
const stockMemory = 512 << 20

func measureStock(ctx context.Context, r *rig, m *Measure) error {
	if r.driverErr == nil && !r.usesKVM() {
		return skipped("it compares Cloud Hypervisor's restores")
	}
	spec := client.SandboxSpec{MemBytes: stockMemory}
	node, k, err := withKit(ctx, r, spec)
	if err != nil {
		return err
	}
	defer k.close()
	dir, err := k.takeStock(ctx)
	if err != nil {
		return fmt.Errorf("take a stock snapshot: %w", err)
	}
	defer os.RemoveAll(dir)
	modes := []string{"Copy", "OnDemand"}
	sides := []func() (time.Duration, error){creating(ctx, node.Admin, spec, nil)}
	for _, mode := range modes {
		sides = append(sides, func() (time.Duration, error) { return k.restoreStock(ctx, dir, mode) })
	}
	times, err := inTurn(r.Rounds, sides...)
	if err != nil {
		return err
	}
	create := m.times("Create to first command, at 512 MiB", times[0]...)
	for i, mode := range modes {
		stock := m.times("Stock "+mode+" restore to first command", times[i+1]...)
		m.atLeast("A stock "+mode+" restore against a create", stock/create, 4, ratio)
	}
	return nil
}

// takeStock returns a stock snapshot of the template's frozen guest, which restores into anonymous memory.
func (k *kit) takeStock(ctx context.Context) (dir string, err error) {
	b, err := k.prepare(ctx, filepath.Dir(k.dir))
	if err != nil {
		return "", err
	}
	defer b.end()
	if err := k.restore(ctx, b); err != nil {
		return "", err
	}
	if _, err := stockSnapshot(ctx, drivers.CloudHypervisor, string(b.dir)); err != nil {
		return "", err
	}
	dir = k.dir + ".stock"
	if err := os.Rename(filepath.Join(string(b.dir), "stock"), dir); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "config.json")
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	backing, _ := json.Marshal(vmm.MemoryFile)
	anonymous := bytes.Replace(data, append([]byte(`"file":`), backing...), []byte(`"file":null`), 1)
	// With copyonwrite, the zone has had no file all along.
	if !k.plan.MapsMemory && bytes.Equal(anonymous, data) {
		return "", errors.New("its config.json has no zone to make anonymous")
	}
	// Writing it back must not slow what is timed.
	defer syscall.Sync()
	err = os.WriteFile(path, anonymous, 0o600)
	return dir, err
}

// restoreStock times a restore of a stock snapshot, up to its first command. The jail would deny what OnDemand needs.
func (k *kit) restoreStock(ctx context.Context, snapshot, mode string) (time.Duration, error) {
	b, err := k.prepare(ctx, filepath.Dir(k.dir))
	if err != nil {
		return 0, err
	}
	defer settle()
	defer b.end()
	settle()

	began := time.Now()
	path, args := k.driver.Command(k.plan)
	if ctx, err = b.launch(ctx, path, args...); err != nil {
		return 0, err
	}
	request, _ := json.Marshal(map[string]any{"source_url": "file://" + snapshot, "memory_restore_mode": mode, "resume": true})
	if err := callHypervisor(ctx, string(b.dir), "vm.restore", string(request)); err != nil {
		return 0, err
	}
	agent, err := b.greet(ctx)
	if err != nil {
		return 0, err
	}
	err = runFirst(ctx, agent, k.run)
	return time.Since(began), err
}
