package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
)

// The images are shaped like a benchmark's tasks. Each is one of a few environments, and a layer with that environment's
// repository at a commit of its own.
const (
	taskBases       = 10
	taskBaseBytes   = 50 << 20
	repositoryBytes = 2 << 20
	// One in changedAmong of a repository's files differs in each task.
	changedAmong = 10
	// timedTasks are timed around the tenth, and as many at the end.
	timedTasks = 10
)

// addTasks returns the references of that many images, those of one base together.
func addTasks(reg *registry, shell layer, count int) (refs []string) {
	random := rand.New(rand.NewPCG(1, 1))
	for seed := range uint64(taskBases) {
		base, repository := reg.addLayer(seed, taskBaseBytes), generate(taskBases+seed, repositoryBytes)
		for len(refs) < count*int(seed+1)/taskBases {
			checkout := slices.Clone(repository)
			for i, f := range checkout {
				if random.IntN(changedAmong) == 0 {
					checkout[i].body = fmt.Appendln(slices.Clone(f.body), "changed in task", len(refs))
				}
			}
			refs = append(refs, reg.addImage(fmt.Sprint("task-", len(refs)), shell, base, reg.addFiles(checkout)))
		}
	}
	return refs
}

// measureThousand fills a node with images.
func measureThousand(ctx context.Context, r *rig, m *Measure) error {
	if least := 2 * timedTasks * taskBases; r.Images < least {
		return skipped(fmt.Sprint("--images is under ", least))
	}
	reg, shell, err := registryWithShell()
	if err != nil {
		return err
	}
	defer reg.close()
	refs := addTasks(reg, shell, r.Images)
	return onEachFilesystem(ctx, r, m, func(g *imageRig) error {
		before, err := settledUse(ctx, g.node)
		if err != nil {
			return err
		}
		early, late, err := g.pullTasks(ctx, refs)
		if err != nil {
			return err
		}
		after, err := settledUse(ctx, g.node)
		if err != nil {
			return err
		}
		for _, ref := range refs {
			if err := g.containerd.pull(ctx, ref); err != nil {
				return err
			}
		}
		unpacked, err := g.containerd.unpackedBytes(ctx)
		if err != nil {
			return err
		}

		own := m.values(g.named(fmt.Sprint(len(refs), " images on ", taskBases, " bases")), mib, inMiB(after-before))
		theirs := m.values(g.named(g.containerd.version+"'s overlay snapshotter"), mib, inMiB(unpacked))
		m.atMost(g.named("their disk against containerd's"), own/theirs, 0.7, ratio)
		earlyReady, earlyCommand, _ := split(early)
		lateReady, lateCommand, _ := split(late)
		ready := m.times(g.named("the last, until it can boot"), lateReady...) / m.times(g.named("the 10th, until it can boot"), earlyReady...)
		total := m.times(g.named("the last, to a command"), lateCommand...) / m.times(g.named("the 10th, to a command"), earlyCommand...)
		m.atMost(g.named("the last against the 10th, until it can boot"), ready, 1.5, ratio)
		m.atMost(g.named("the last against the 10th, to a command"), total, 1.5, ratio)
		return nil
	})
}

// pullTasks pulls them all in turn, and runs a command in those that are timed.
func (g *imageRig) pullTasks(ctx context.Context, refs []string) (early, late []firstUse, err error) {
	const firstTimed = 10 - timedTasks/2
	for i, ref := range refs {
		var use firstUse
		switch {
		case i >= firstTimed && i < firstTimed+timedTasks:
			use, err = g.useOnce(ctx, ref)
			early = append(early, use)
		case i >= len(refs)-timedTasks:
			use, err = g.useOnce(ctx, ref)
			late = append(late, use)
		default:
			_, err = g.pull(ctx, ref)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return early, late, nil
}
