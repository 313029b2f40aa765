package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/node/vmm"
)

// booted is what one cold boot cost.
type booted struct {
	took time.Duration
	// host is the guest memory that it touched, and available what it left for programs.
	host, available int64
}

// measureKernel boots Debian's kernel and the tuned one by turns, with no node.
func measureKernel(ctx context.Context, r *rig, m *Measure) error {
	if err := r.canBoot(); err != nil {
		return err
	}
	tuned, err := assets.Load(r.AssetsDir)
	if err != nil {
		return err
	}
	if tuned.Stock == nil {
		return skipped("the assets have no tuned kernel; run `make kernel` and `warren setup`")
	}
	var sides []func() (booted, error)
	for _, a := range []*assets.Assets{tuned.Stock, tuned} {
		booter, root, err := booterOf(ctx, r, a)
		if err != nil {
			return err
		}
		defer booter.Close()
		sides = append(sides, func() (booted, error) { return coldBoot(ctx, booter, root) })
	}
	samples, err := inTurn(r.Rounds, sides...)
	if err != nil {
		return err
	}
	for i, name := range []string{"Debian's kernel", "The tuned kernel"} {
		var (
			times           []time.Duration
			host, available []float64
		)
		for _, b := range samples[i] {
			times = append(times, b.took)
			host = append(host, inMiB(b.host))
			available = append(available, inMiB(b.available))
		}
		m.times(name+": cold boot to first command", times...)
		m.values(name+": guest memory on the host", mib, host...)
		m.values(name+": available in a guest of 512 MiB", mib, available...)
	}
	return nil
}

// booterOf returns a booter for some assets, and the root disk of their default image.
func booterOf(ctx context.Context, r *rig, a *assets.Assets) (b booter, root string, err error) {
	image, err := images.ReadDir(a.DefaultImage)
	if err != nil {
		return b, "", err
	}
	dir, err := os.MkdirTemp(r.Dir, "kernel-")
	if err != nil {
		return b, "", err
	}
	config := vmm.Config{
		Driver:    r.driver,
		Scope:     dir,
		Kernel:    filepath.Join(dir, vmm.KernelFile),
		Initramfs: filepath.Join(dir, vmm.InitramfsFile),
		Log:       slog.Default(),
	}
	root = filepath.Join(dir, vmm.RootFile)
	var initramfs bytes.Buffer
	if err := a.WriteInitramfs(&initramfs, filepath.Join(r.Bin, "warren-guest")); err != nil {
		return b, "", err
	}
	if err := os.WriteFile(config.Initramfs, initramfs.Bytes(), 0o444); err != nil {
		return b, "", err
	}
	if err := cowfs.Share(ctx, a.Kernel, config.Kernel); err != nil {
		return b, "", err
	}
	if err := cowfs.Share(ctx, image.RootDisk, root); err != nil {
		return b, "", err
	}
	b, err = newBooter(config)
	return b, root, err
}

func coldBoot(ctx context.Context, booter booter, root string) (b booted, err error) {
	base := filepath.Join(booter.Scope, "machine")
	spec := vmm.Spec{
		Dir: base, Root: root, Disk: base + ".disk", Console: vmm.Console(base + ".log"),
		Shape: warren.Shape{VCPUs: 1, MemBytes: 512 << 20, FSCapacityBytes: 1 << 30},
	}
	defer os.Remove(spec.Disk)
	if err := cowfs.NewDisk(ctx, spec.Disk, spec.Shape.FSCapacityBytes); err != nil {
		return b, err
	}
	began := time.Now()
	machine, err := booter.Up(ctx, spec, identity())
	if err != nil {
		return b, err
	}
	defer func() { err = errors.Join(err, machine.Destroy(context.WithoutCancel(ctx))) }()
	agent := client.New(machine.Dial)
	if err := runFirst(ctx, agent, warren.RunConfig{}); err != nil {
		return b, err
	}
	b.took = time.Since(began)
	b.host = guestMemory(machine.PID(), spec.Shape.MemBytes, "Anonymous")
	if b.host == 0 {
		return b, errNoMemory
	}
	said, err := runLine(ctx, agent, warren.RunConfig{}, "grep MemAvailable /proc/meminfo")
	if err == nil {
		_, err = fmt.Sscanf(said, "MemAvailable: %d", &b.available)
	}
	b.available <<= 10
	return b, err
}
