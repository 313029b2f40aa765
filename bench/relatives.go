package bench

import (
	"context"
	"fmt"
	"time"
)

const (
	relativeBaseBytes = 200 << 20
	ownLayerBytes     = 2 << 20
)

// family is a registry whose images have a shell and a large base in common.
type family struct {
	*registry
	shell, base layer
	members     uint64
}

func newFamily() (*family, error) {
	reg, shell, err := registryWithShell()
	if err != nil {
		return nil, err
	}
	return &family{registry: reg, shell: shell, base: reg.addLayer(0, relativeBaseBytes)}, nil
}

// relative returns a new image, with a small layer of its own.
func (f *family) relative() string {
	f.members++
	return f.addImage(fmt.Sprint("relative-", f.members), f.shell, f.base, f.addLayer(f.members, ownLayerBytes))
}

// measureRelatives finds what an image costs a node that has its base.
func measureRelatives(ctx context.Context, r *rig, m *Measure) error {
	f, err := newFamily()
	if err != nil {
		return err
	}
	defer f.close()
	repeater := f.addImage("repeater", f.shell, f.addFiles(under("elsewhere/", generate(0, relativeBaseBytes))))
	return onEachFilesystem(ctx, r, m, func(g *imageRig) error {
		first := f.relative()
		firstUsed, err := g.useOnce(ctx, first)
		if err != nil {
			return err
		}
		if err := g.containerd.pull(ctx, first); err != nil {
			return err
		}
		var (
			uses   []firstUse
			theirs []time.Duration
		)
		for range 2 * r.Rounds {
			ref := f.relative()
			use, err := g.useOnce(ctx, ref)
			if err != nil {
				return err
			}
			took, err := g.containerd.timePull(ctx, ref)
			if err != nil {
				return err
			}
			uses, theirs = append(uses, use), append(theirs, took)
		}
		repeated, err := g.useOnce(ctx, repeater)
		if err != nil {
			return err
		}

		ready, command, added := split(uses)
		m.values(g.named("the first image, and a blank template"), mib, inMiB(firstUsed.bytes))
		disk := m.values(g.named("a further image"), mib, added...)
		own := m.times(g.named("its pull, until it can boot"), ready...)
		m.times(g.named("its pull, to its first command"), command...)
		unpack := m.times(g.named(g.containerd.version+"'s pull and unpack"), theirs...)
		m.atMost(g.named("a further image"), disk, 16, mib)
		m.atMost(g.named("its pull against containerd's"), own/unpack, 1, ratio)
		m.atMost(g.named("an image whose different layer repeats the base"), inMiB(repeated.bytes), 32, mib)
		return nil
	})
}
