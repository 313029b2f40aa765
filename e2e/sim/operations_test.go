package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

// Each operation is sent through one host's node, keeps the model up to date, and returns the client's error.
// Those that read or replace a sandbox's files take turns. The others may overlap with anything.

// send makes a request, and notes it in the journal. One that gets no answer fails the test.
func (h *host) send(what string, request func(context.Context) error) error {
	s := h.sim
	ctx, cancel := context.WithTimeout(s.requests.Load().ctx, patience)
	defer cancel()
	s.journal.note("> %s, through %s", what, h.name)
	err := request(ctx)
	if s.struck.Load() {
		s.faulted.Add(1)
	}
	if err == nil {
		verb, _, _ := strings.Cut(what, " ")
		s.acknowledged.Store(verb, true)
		s.journal.note("< %s", what)
		return nil
	}
	s.journal.note("< %s FAILED: %v", what, err)
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		s.failf("%s got no answer in %s", what, patience)
	}
	return fmt.Errorf("%s: %w", what, err)
}

// create makes a sandbox, from a snapshot unless that is zero.
func (h *host) create(spec client.SandboxSpec, from snapshot) (*sandbox, error) {
	m := &h.sim.model
	spec.Snapshot = from.id
	began := time.Now()
	var shown warren.Sandbox
	err := h.send("create", func(ctx context.Context) (err error) {
		shown, err = h.api.CreateSandbox(ctx, spec)
		return err
	})
	if err != nil {
		m.locked(func() { m.mayHaveStrays = true })
		return nil, err
	}
	sb := m.add(began, shown, from.restored(spec.ColdBoot))
	h.sim.journal.note("  %s is on %s (snapshot %.8q, persistent %t, failover %ds, idle %ds, stop pauses %t)", sb, shown.Node,
		from.id, shown.Persistent, shown.FailoverCheckpointSeconds, shown.IdleTTLSeconds, shown.PreserveMemoryOnStop)
	return sb, nil
}

// restored is what a sandbox holds that has just started from the snapshot.
func (s snapshot) restored(coldBoot bool) contents {
	switch {
	case s.id == "":
		return blank()
	case coldBoot:
		return s.contents.withoutMemory()
	}
	return s.contents
}

func (h *host) write(sb *sandbox, path string) error {
	return h.writeBy("write", sb, path, func(ctx context.Context, value io.Reader) error {
		return h.api.Upload(ctx, sb.id, path, value, client.UploadOptions{})
	})
}

func (h *host) writeBy(verb string, sb *sandbox, path string, upload func(context.Context, io.Reader) error) error {
	m := &h.sim.model
	value := m.newValue()
	began := time.Now()
	err := h.send(fmt.Sprintf("%s %s to %s of %s", verb, value, path, sb), func(ctx context.Context) error {
		return upload(ctx, strings.NewReader(value))
	})
	m.locked(func() {
		if err != nil {
			sb.files[path].doubt(untilSettled, value)
			return
		}
		sb.files[path].set(began, value)
	})
	return err
}

// read fails the test if the file holds what the model doesn't allow.
func (h *host) read(sb *sandbox, path string) error {
	return h.readBy("read", sb, path, func(ctx context.Context) (string, error) { return download(ctx, h.api, sb.id, path) })
}

func (h *host) readBy(verb string, sb *sandbox, path string, fetch func(context.Context) (string, error)) error {
	s := h.sim
	began := time.Now()
	var value string
	err := h.send(fmt.Sprintf("%s %s of %s", verb, path, sb), func(ctx context.Context) (err error) {
		value, err = fetch(ctx)
		return err
	})
	if err != nil {
		return err
	}
	s.journal.note("  it holds %q", value)
	allowed := s.contentsOf(sb)[path]
	if !slices.Contains(allowed, value) {
		s.failf("%s of sandbox %s holds %q, and should hold one of %q", path, sb, value, allowed)
	}
	s.model.locked(func() { sb.files[path].set(began, value) })
	return nil
}

// download returns "" for a file that is missing.
func download(ctx context.Context, api *client.Client, id, path string) (string, error) {
	file, err := api.Download(ctx, id, path)
	return textOf(path, file, err)
}

func textOf(path string, file *client.File, err error) (string, error) {
	if errors.Is(err, warren.ErrNotFound) && strings.Contains(err.Error(), path) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(file)
	return string(data), err
}

// contentsOf returns what a sandbox may hold, with any failover so far allowed for.
func (s *simulation) contentsOf(sb *sandbox) (c contents) {
	if sb.failsOver {
		_, err := s.describe(sb)
		if errors.Is(err, warren.ErrNotFound) {
			// A delete has taken the record of any last failover with it.
			s.model.locked(func() { sb.mayHaveFailedOver() })
		} else {
			s.check(err)
		}
	}
	s.model.locked(func() { c = sb.contents() })
	return c
}

// mayHaveFailedOver allows for a failover to the last checkpoint that was reported.
func (sb *sandbox) mayHaveFailedOver() {
	for _, r := range sb.files {
		r.failOver(warren.Failover{At: time.Now(), CheckpointAt: sb.checkpointAt})
	}
}

// describe returns a sandbox as it is now, from any node that has a quorum.
func (s *simulation) describe(sb *sandbox) (shown warren.Sandbox, err error) {
	_ = s.poll(func() error {
		for _, h := range s.hosts {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			shown, err = h.current.Sandbox(ctx, sb.id)
			cancel()
			if err == nil || errors.Is(err, warren.ErrNotFound) {
				return nil
			}
		}
		return err
	})
	if err == nil {
		s.model.locked(func() { err = sb.observe(shown) })
	}
	return shown, err
}

func (h *host) fork(parent *sandbox, count int) (children []*sandbox, _ error) {
	s := h.sim
	began := time.Now()
	var made []warren.Sandbox
	err := h.send(fmt.Sprintf("fork %s into %d", parent, count), func(ctx context.Context) (err error) {
		made, err = h.api.ForkSandbox(ctx, parent.id, count)
		return err
	})
	if err != nil {
		s.model.locked(func() { s.model.mayHaveStrays = true })
		return nil, err
	}
	inherited := s.contentsOf(parent)
	for _, shown := range made {
		children = append(children, s.model.add(began, shown, inherited))
	}
	s.journal.note("  its children are %s", children)
	return children, nil
}

func (h *host) capture(sb *sandbox, memory bool) (snapshot, error) {
	s := h.sim
	spec := client.CaptureSpec{Name: "snapshot-" + s.model.newValue(), Memory: memory}
	var shown warren.Snapshot
	err := h.send(fmt.Sprintf("snapshot %s (memory %t)", sb, memory), func(ctx context.Context) (err error) {
		shown, err = h.api.CaptureSnapshot(ctx, sb.id, spec)
		if err == nil && shown.Status != warren.SnapshotReady {
			shown, err = h.api.WaitSnapshot(ctx, shown.ID, nil)
		}
		return err
	})
	if err != nil {
		return snapshot{}, err
	}
	made := snapshot{id: shown.ID, contents: s.contentsOf(sb).withoutVolume()}
	if !memory {
		made.contents = made.contents.withoutMemory()
	}
	s.journal.note("  the snapshot is %.8s", made.id)
	s.model.locked(func() { s.model.snapshots = append(s.model.snapshots, made) })
	return made, nil
}

func (h *host) restore(sb *sandbox, from snapshot, coldBoot bool) error {
	began := time.Now()
	h.sim.model.locked(func() { sb.origins = append(sb.origins, from.restored(coldBoot)) })
	err := h.send(fmt.Sprintf("restore %s to %.8s (cold boot %t)", sb, from.id, coldBoot), func(ctx context.Context) error {
		_, err := h.api.RestoreSandbox(ctx, sb.id, client.RestoreSpec{Snapshot: from.id, ColdBoot: coldBoot})
		return err
	})
	h.sim.model.locked(func() {
		if err != nil {
			sb.doubt(untilSettled, from.restored(coldBoot))
			return
		}
		sb.origins = []contents{from.restored(coldBoot)}
		sb.set(began, from.restored(coldBoot))
	})
	return err
}

// end makes a request that may end a sandbox's machine and drop its memory.
func (h *host) end(sb *sandbox, what string, request func(context.Context) error) error {
	m := &h.sim.model
	m.locked(func() { sb.ending++ })
	err := h.send(fmt.Sprint(what, " ", sb), request)
	m.locked(func() {
		sb.ending--
		sb.mayEnd(time.Now())
		if err != nil {
			sb.mayEnd(untilSettled)
		}
	})
	return err
}

func (h *host) shutDown(sb *sandbox) error {
	return h.end(sb, "shut down", func(ctx context.Context) error { return h.api.ShutDownSandbox(ctx, sb.id) })
}

func (h *host) stopSandbox(sb *sandbox) error {
	stop := func(ctx context.Context) error { return h.api.StopSandbox(ctx, sb.id) }
	if sb.stopPauses {
		return h.send(fmt.Sprint("stop ", sb), stop)
	}
	return h.end(sb, "stop", stop)
}

func (h *host) boot(sb *sandbox) error {
	return h.end(sb, "boot", func(ctx context.Context) error {
		_, err := h.api.BootSandbox(ctx, sb.id)
		return err
	})
}

func (h *host) pause(sb *sandbox) error {
	return h.send(fmt.Sprint("pause ", sb), func(ctx context.Context) error { return h.api.PauseSandbox(ctx, sb.id) })
}

func (h *host) startSandbox(sb *sandbox) error {
	return h.send(fmt.Sprint("start ", sb), func(ctx context.Context) error {
		_, err := h.api.StartSandbox(ctx, sb.id)
		return err
	})
}

// move hands a sandbox to a node, or with "" to any.
func (h *host) move(sb *sandbox, to string) error {
	return h.send(fmt.Sprintf("move %s to %q", sb, to), func(ctx context.Context) error {
		_, err := h.api.MoveSandbox(ctx, sb.id, to)
		return err
	})
}

func (h *host) delete(sb *sandbox) error {
	m := &h.sim.model
	m.locked(func() { sb.mayBeDeleted = true })
	err := h.send(fmt.Sprint("delete ", sb), func(ctx context.Context) error { return h.api.DeleteSandbox(ctx, sb.id) })
	if err == nil {
		m.locked(func() { sb.exists = false })
	}
	return err
}
