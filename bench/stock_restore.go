package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren/client"
	guest "github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/internal/osthread"
	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/node/vmm"
)

// stockMemory is small, which favours the stock restores: their time grows with it, and a clone's hardly does.
const stockMemory = 512 << 20

func measureStock(ctx context.Context, r *rig, m *Measure) error {
	if r.driverErr == nil && r.driver.Traits().Name != drivers.CloudHypervisor {
		return skipped("it compares Cloud Hypervisor's restores")
	}
	spec := client.SandboxSpec{MemBytes: stockMemory}
	node, f, err := withFloor(ctx, r, spec)
	if err != nil {
		return err
	}
	defer f.close()
	dir, err := f.takeStock(ctx)
	if err != nil {
		return fmt.Errorf("take a stock snapshot: %w", err)
	}
	modes := []string{"Copy", "OnDemand"}
	sides := []func() (time.Duration, error){creating(ctx, node.Admin, spec, nil)}
	for _, mode := range modes {
		sides = append(sides, func() (time.Duration, error) { return f.restoreStock(ctx, dir, mode) })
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
func (f *floor) takeStock(ctx context.Context) (dir string, err error) {
	spec, err := f.place(ctx)
	if err != nil {
		return "", err
	}
	m, err := f.UpFrozen(ctx, spec)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, m.Destroy(context.WithoutCancel(ctx))) }()
	work := filepath.Join(spec.Dir, "vm")
	dir = filepath.Join(f.dir, "stock")
	if _, err := stockSnapshot(ctx, drivers.CloudHypervisor, work); err != nil {
		return "", err
	}
	if err := os.Rename(filepath.Join(work, "stock"), dir); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "config.json")
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	backing, _ := json.Marshal(vmm.MemoryFile)
	anonymous := bytes.Replace(data, append([]byte(`"file":`), backing...), []byte(`"file":null`), 1)
	if !bytes.Contains(anonymous, []byte(`"file":null`)) {
		return "", errors.New("its config.json has no zone to make anonymous")
	}
	// Writing it back must not slow what is timed.
	defer syscall.Sync()
	err = os.WriteFile(path, anonymous, 0o600)
	return dir, err
}

// fillStockDir makes a hypervisor's directory, with the files that a stock snapshot names.
func (f *floor) fillStockDir(spec vmm.Spec) error {
	in := func(name string) string { return filepath.Join(spec.Dir, name) }
	if err := os.Mkdir(spec.Dir, 0o700); err != nil {
		return err
	}
	if err := os.Rename(spec.Disk, in(vmm.DiskFile)); err != nil {
		return err
	}
	links := map[string]string{in(vmm.RootFile): f.root, in(vmm.KernelFile): f.Kernel, in(vmm.InitramfsFile): f.Initramfs}
	if f.Tools != "" {
		links[in(vmm.ToolsFile)] = f.Tools
	}
	return linkAll(links)
}

// restoreStock is [floor.restore] for a stock snapshot. It runs as root and with no jail, which denies what OnDemand needs.
func (f *floor) restoreStock(ctx context.Context, snapshot, mode string) (_ time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, f.Timeout)
	defer cancel()
	spec, err := f.place(ctx)
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(spec.Dir)
	if err := f.fillStockDir(spec); err != nil {
		return 0, err
	}
	namespace, err := network.New(0)
	if err != nil {
		return 0, err
	}
	defer namespace.Close()
	path, args := f.Driver.Command(vmm.Plan{})
	process := exec.CommandContext(ctx, path, args...)
	process.Dir = spec.Dir
	settle()

	began := time.Now()
	err = osthread.Disposable(func() error {
		if err := namespace.Enter(); err != nil {
			return err
		}
		return process.Start()
	})
	if err != nil {
		return 0, err
	}
	ended := make(chan struct{})
	go func() {
		_ = process.Wait()
		cancel()
		close(ended)
	}()
	defer func() {
		cancel()
		<-ended
		settle()
	}()
	request, _ := json.Marshal(map[string]any{"source_url": "file://" + snapshot, "memory_restore_mode": mode, "resume": true})
	if err := callHypervisor(ctx, spec.Dir, "vm.restore", string(request)); err != nil {
		return 0, err
	}
	agent := guest.New(func(ctx context.Context) (net.Conn, error) { return f.Driver.Dial(ctx, vmm.Dir(spec.Dir), namespace) })
	id := identity()
	id.Entropy = []byte(rand.Text() + rand.Text())
	id.HangUp = true
	// The first connection after a restore can be reset.
	for ctx.Err() == nil {
		id.Time = time.Now()
		if err := agent.AfterRestore(ctx, id); err == nil {
			break
		}
		time.Sleep(time.Millisecond)
	}
	err = runFirst(ctx, agent, f.run)
	return time.Since(began), err
}
