package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images"
)

const (
	baseLayers     = 3
	baseLayerBytes = 100 << 20
	relatives      = 20
	ownLayerBytes  = 2 << 20
)

// withBase returns a registry that has the layers of a large base.
func withBase() (*registry, []layer, error) {
	reg, err := startRegistry()
	if err != nil {
		return nil, nil, err
	}
	var base []layer
	for seed := range uint64(baseLayers) {
		base = append(base, reg.addLayer(seed, baseLayerBytes))
	}
	return reg, base, nil
}

// inNewStore lends work the function that a node pulls with, and the directory of its empty store.
func inNewStore(ctx context.Context, r *rig, work func(pull func(ref string) (time.Duration, error), dir string) error) error {
	dir, err := os.MkdirTemp(r.Dir, "images-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	store, err := images.Open(images.Config{Dir: dir})
	if err != nil {
		return err
	}
	defer store.Close()
	return work(func(ref string) (time.Duration, error) {
		syscall.Sync()
		began := time.Now()
		_, release, err := store.Pull(ctx, "bench", ref, nil, nil)
		if err == nil {
			release()
		}
		return time.Since(began), err
	}, dir)
}

func measureImage(ctx context.Context, r *rig, m *Measure) error {
	if os.Geteuid() != 0 {
		return errors.New("containerd needs root; use sudo")
	}
	const config = "version = 2\nroot = \"$DIR/root\"\nstate = \"$DIR/state\"\n" +
		"disabled_plugins = [\"io.containerd.grpc.v1.cri\", \"io.containerd.internal.v1.opt\"]\n[grpc]\naddress = \"$DIR/socket\"\n"
	daemon, err := startOther(ctx, r, "socket", config, "--version", "containerd", "--config", "config")
	if err != nil {
		return err
	}
	defer daemon.stop()
	reg, base, err := withBase()
	if err != nil {
		return err
	}
	defer reg.close()
	ref := reg.addImage("base", base...)
	ctr := func(args ...string) error {
		args = append([]string{"--address", filepath.Join(daemon.dir, "socket"), "images"}, args...)
		output, err := exec.CommandContext(ctx, "ctr", args...).CombinedOutput()
		if err != nil {
			return fmt.Errorf("ctr: %w: %s", err, output[max(len(output)-1000, 0):])
		}
		return nil
	}
	times, err := inTurn(r.Rounds, func() (took time.Duration, err error) {
		err = inNewStore(ctx, r, func(pull func(string) (time.Duration, error), _ string) error {
			took, err = pull(ref)
			return err
		})
		return took, err
	}, func() (time.Duration, error) {
		syscall.Sync()
		began := time.Now()
		err := ctr("pull", "--plain-http", ref)
		took := time.Since(began)
		removeErr := ctr("rm", "--sync", ref)
		return took, errors.Join(err, removeErr)
	})
	if err != nil {
		return err
	}
	own := m.times("An image of 300 MiB to a bootable disk", times[0]...)
	theirs := m.times(daemon.version+", pulling and unpacking it", times[1]...)
	m.atMost("An image's disk against containerd's unpacking", own/theirs, 1, ratio)
	return nil
}

func measureRelatives(ctx context.Context, r *rig, m *Measure) error {
	reg, base, err := withBase()
	if err != nil {
		return err
	}
	defer reg.close()
	return inNewStore(ctx, r, func(pull func(string) (time.Duration, error), dir string) error {
		var (
			times []time.Duration
			added []float64
			used  int64
		)
		for i := range uint64(relatives) {
			own := reg.addLayer(baseLayers+i, ownLayerBytes)
			ref := reg.addImage(fmt.Sprint(i), append(base[:baseLayers:baseLayers], own)...)
			took, err := pull(ref)
			if err != nil {
				return err
			}
			_, now := cowfs.Measure([]string{dir})
			times = append(times, took)
			added = append(added, inMiB(now-used))
			used = now
		}
		m.times("The first of 20 images on one base", times[0])
		m.times("Each further one", times[1:]...)
		m.values("Disk for the first, with its layers", mib, added[0])
		m.values("Disk for each further one", mib, added[1:]...)
		m.atMost("Downloads of the base", reg.downloads(base), 1, ratio)
		return nil
	})
}
