package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/waypoint"
)

// fillDisk takes all but some of the free bytes of a filesystem, until it is told to give them back.
func fillDisk(t *testing.T, dir string, leave int64) (free func()) {
	t.Helper()
	filler, err := os.Create(filepath.Join(dir, "filler"))
	must(t, err)
	for size, step := int64(0), int64(1<<30); step >= 4096; {
		if err := unix.Fallocate(int(filler.Fd()), 0, size, step); err == nil {
			size += step
		} else if !errors.Is(err, unix.EINTR) {
			step /= 2
		}
	}
	size, err := filler.Seek(0, io.SeekEnd)
	must(t, errors.Join(err, filler.Truncate(size-leave), filler.Sync()))
	return func() { must(t, errors.Join(filler.Truncate(0), filler.Sync(), filler.Close())) }
}

// Whatever happens at a step, an operation is whole or is not there at all, it is
// whole if it said so, and the sandbox keeps all that it had.
func TestCapturesSurviveAKillOrAFullDiskAtEachStep(t *testing.T) {
	t.Parallel()
	n := nodeOn(t, "xfs", 2<<30, "--min-free-disk", "0")
	u := newUser(t, n)
	sb := u.create(client.SandboxSpec{})
	// Two clones of this much are worth a merge.
	want := u.hold(sb, 34)

	operations := []struct {
		name  string
		steps []string
		do    func(context.Context) error
		// made checks what there is of the operation, removes it, and reports whether there was any.
		made func(u *user) bool
	}{
		{"capture", []string{"frozen", "paused", "copy", "merge", "seal", "sealed"}, func(ctx context.Context) error {
			s, err := u.CaptureSnapshot(ctx, sb.ID, client.CaptureSpec{Name: "s", Memory: true})
			if err == nil {
				_, err = u.WaitSnapshot(ctx, s.ID, nil)
			}
			return err
		}, func(u *user) bool {
			s, err := u.Snapshot(u.t.Context(), "s")
			if errors.Is(err, warren.ErrNotFound) {
				return false
			}
			// One that was slow has been handed out as building, and must end as failed.
			if s, err = u.WaitSnapshot(u.t.Context(), s.ID, nil); err == nil {
				clone := u.create(client.SandboxSpec{Snapshot: s.ID})
				testenv.Equal(u.t, "the snapshot", u.held(clone), want)
				u.remove(clone)
			}
			must(u.t, u.DeleteSnapshot(u.t.Context(), s.ID))
			return err == nil
		}},
		{"fork", []string{"frozen", "paused", "copy", "merge", "child", "enter", "entered"}, func(ctx context.Context) error {
			_, err := u.ForkSandbox(ctx, sb.ID, 2)
			return err
		}, func(u *user) bool {
			all, err := u.Sandboxes(u.t.Context(), client.Filter{})
			must(u.t, err)
			children := slices.DeleteFunc(all, func(other warren.Sandbox) bool { return other.ID == sb.ID })
			if len(children) == 1 {
				u.t.Error("one child of two is there")
			}
			for _, child := range children {
				testenv.Equal(u.t, "a child", u.held(child), want)
			}
			u.remove(children...)
			return len(children) > 0
		}},
		{"pause", []string{"frozen", "paused", "copy", "seal", "sealed", "committed"}, func(ctx context.Context) error {
			return u.PauseSandbox(ctx, sb.ID)
		}, func(u *user) bool {
			testenv.Eventually(u.t, "it is paused or running", func() bool { return u.paused(sb) || u.status(sb) == warren.SandboxReady })
			return u.paused(sb)
		}},
		{"resume", []string{"resumed", "running"}, func(ctx context.Context) error {
			if err := u.PauseSandbox(ctx, sb.ID); err != nil {
				return err
			}
			_, err := u.StartSandbox(ctx, sb.ID)
			return err
		}, func(*user) bool { return true }},
	}

	round, before := 0, len(belongings(n))
	for _, op := range operations {
		for _, step := range append(op.steps, "the end") {
			for _, fault := range []string{"kill", "full disk"} {
				t.Run(fmt.Sprintf("%s at %s of %s", fault, step, op.name), func(t *testing.T) {
					u, held := u.in(t), filepath.Join(n.Waypoints(), step+waypoint.HeldSuffix)
					round++
					u.sh(sb, fmt.Sprintf("echo %d >/round; sync", round))
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					outcome := make(chan error, 1)
					if step == "the end" {
						outcome <- op.do(ctx)
						must(t, os.WriteFile(held, nil, 0o600))
					} else {
						must(t, os.WriteFile(filepath.Join(n.Waypoints(), step), nil, 0o600))
						go func() { outcome <- op.do(ctx) }()
					}
					testenv.Eventually(t, "the node is at the step", func() bool { _, err := os.Stat(held); return err == nil })

					var err error
					if fault == "kill" {
						n.Signal(syscall.SIGKILL)
						cancel()
						err = <-outcome
						must(t, errors.Join(os.Remove(held), n.Start(t.Context())))
					} else {
						free := fillDisk(t, n.DataDir(), 0)
						must(t, os.Remove(held))
						if err = <-outcome; err != nil {
							contains(t, err.Error(), "disk is full")
						}
						free()
					}
					made := op.made(u)
					t.Logf("it said %v, and was made: %t", err, made)
					if err == nil && !made || err != nil && made && fault != "kill" && op.name != "resume" {
						t.Error("what it said is not what happened")
					}
					testenv.Equal(t, "the sandbox", u.ask(sb, `zlib.crc32(data), int(open("/round").read())`), fmt.Sprintf("(%s, %d)", want, round))
					testenv.Eventually(t, "the node holds no more than before", func() bool { return len(belongings(n)) == before })
				})
			}
		}
	}
}
