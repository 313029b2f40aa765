package bench

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
)

const (
	// These run in a directory of the filesystem that is measured, after dropCaches.
	writeLarge = "dd if=/dev/zero of=large bs=1M count=256 conv=fsync status=none"
	readLarge  = "dd if=large of=/dev/null bs=1M status=none"
	checkOut   = "git checkout -q . && sync -f ."

	dropCaches = "sync; echo 3 >/proc/sys/vm/drop_caches"
	// makeRepository commits 5,000 files of 1 KiB in 50 directories.
	makeRepository = `git init -q . && for d in $(seq 50); do mkdir d$d; head -c 100K /dev/urandom | split -b 1K - d$d/; done &&
		git add . && git -c user.name=bench -c user.email=bench@example.test commit -qm files && git gc -q`
)

// measureVolumes compares creates with a volume and without, and then a volume with the sandbox's own disk.
func measureVolumes(ctx context.Context, r *rig, m *Measure) error {
	node, err := r.node(ctx)
	if err != nil {
		return err
	}
	c := node.Admin
	v, err := c.CreateVolume(ctx, client.VolumeSpec{Name: "bench", SizeBytes: 10 << 30})
	if err != nil {
		return err
	}
	defer func() { _ = c.DeleteVolume(ctx, v.ID) }()
	with := func(readOnly bool) client.SandboxSpec {
		return client.SandboxSpec{Volumes: []warren.VolumeMount{{Volume: v.ID, MountPath: "/volume", ReadOnly: readOnly}}}
	}
	first, err := earnTemplates(ctx, node, with(false), with(true))
	if err != nil {
		return err
	}
	m.times("The first two creates of each kind, with no template for it", first...)
	times, err := inTurn(6*r.Rounds,
		creating(ctx, c, client.SandboxSpec{}, nil), creating(ctx, c, with(false), nil), creating(ctx, c, with(true), nil))
	if err != nil {
		return err
	}
	plain := m.times("Create to first command, with no volume", times[0]...)
	writer := m.times("With one to write", times[1]...)
	reader := m.times("With one to read", times[2]...)
	m.atMost("A writer's create against one with no volume", writer/plain, 1.3, ratio)
	m.atMost("A reader's create against one with no volume", reader/plain, 1.3, ratio)

	sb, err := c.CreateSandbox(ctx, with(false))
	if err != nil {
		return err
	}
	defer remove(ctx, c, sb)
	return compareWithOwnDisk(ctx, r, m, c, sb)
}

// earnTemplates uses each spec until the node has built it a template, and returns the times of the first two creates of each.
func earnTemplates(ctx context.Context, node *nodeproc.Node, specs ...client.SandboxSpec) (first []time.Duration, _ error) {
	built := func() int { return strings.Count(node.Log(), "built a template") }
	// This one waits for the template that every create needs.
	if _, err := creating(ctx, node.Admin, client.SandboxSpec{}, nil)(); err != nil {
		return nil, err
	}
	for _, spec := range specs {
		before := built()
		for uses := 0; built() == before; uses++ {
			took, err := creating(ctx, node.Admin, spec, nil)()
			if err != nil {
				return nil, err
			}
			if uses < 2 {
				first = append(first, took)
			}
			if uses > 100 {
				return nil, errors.New("the node built no template for a volume")
			}
			time.Sleep(5 * time.Second)
		}
	}
	return first, nil
}

func compareWithOwnDisk(ctx context.Context, r *rig, m *Measure, c *client.Client, sb warren.Sandbox) error {
	run := func(line string) (time.Duration, error) {
		began := time.Now()
		result, err := c.Run(ctx, sb.ID, client.Command{Line: line, Timeout: time.Hour})
		if err == nil && result.ExitCode != 0 {
			err = fmt.Errorf("%s gave %+v", line, result)
		}
		return time.Since(began), err
	}
	timeIn := func(dir, prepare, line string) func() (time.Duration, error) {
		return func() (time.Duration, error) {
			if _, err := run("cd " + dir + " && " + prepare + "; " + dropCaches); err != nil {
				return 0, err
			}
			return run("cd " + dir + " && " + line)
		}
	}
	if _, err := run("mkdir /own && cd /own && " + makeRepository + " && cp -a .git /volume/"); err != nil {
		return err
	}
	for _, work := range []struct{ name, prepare, line string }{
		{"Writing 256 MiB", "rm -f large", writeLarge},
		{"Reading 256 MiB", "true", readLarge},
		{"A checkout of 5,000 files", "rm -rf d*", checkOut},
	} {
		times, err := inTurn(r.Rounds, timeIn("/own", work.prepare, work.line), timeIn("/volume", work.prepare, work.line))
		if err != nil {
			return err
		}
		own := m.times(work.name+" on the sandbox's disk", times[0]...)
		volume := m.times(work.name+" on a volume", times[1]...)
		if work.line == checkOut {
			m.atMost(work.name+": a volume's time against the disk's", volume/own, 2, ratio)
		} else {
			m.atLeast(work.name+": a volume's speed against the disk's", own/volume, 0.7, ratio)
		}
	}
	return nil
}
