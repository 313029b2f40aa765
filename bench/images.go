package bench

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren/images"
)

const (
	baseLayers     = 3
	baseLayerBytes = 100 << 20
)

// timeFirstPull has an empty store pull an image.
func timeFirstPull(ctx context.Context, r *rig, ref string) (time.Duration, error) {
	dir, err := os.MkdirTemp(r.Dir, "images-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	store, err := images.Open(images.Config{Dir: dir})
	if err != nil {
		return 0, err
	}
	defer store.Close()
	syscall.Sync()
	began := time.Now()
	_, _, err = store.Pull(ctx, "bench", ref, nil, nil)
	return time.Since(began), err
}

func measureImage(ctx context.Context, r *rig, m *Measure) error {
	daemon, err := startContainerd(ctx, r, filepath.Join(r.Dir, "containerd"))
	if err != nil {
		return err
	}
	defer daemon.stop()
	reg, err := startRegistry()
	if err != nil {
		return err
	}
	defer reg.close()
	var base []layer
	for seed := range uint64(baseLayers) {
		base = append(base, reg.addLayer(seed, baseLayerBytes))
	}
	ref := reg.addImage("base", base...)
	times, err := inTurn(r.Rounds, func() (time.Duration, error) { return timeFirstPull(ctx, r, ref) }, func() (time.Duration, error) {
		took, err := daemon.timePull(ctx, ref)
		removeErr := daemon.images(ctx, "rm", "--sync", ref)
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
