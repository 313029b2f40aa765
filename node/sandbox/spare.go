package sandbox

import (
	"context"
	"errors"
	"os"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/tenant"
)

// Spare is a running machine that is no sandbox yet: a fork's child until all have
// started, a clone in a warm pool, or the builder of a blueprint. The catalog
// doesn't know it, and a restart of the node removes it.
type Spare struct {
	// Sandbox is the record that it is to have.
	Sandbox catalog.Sandbox
	box     *box
	root    string
	// tenant is the one whose pages its machine shares.
	tenant tenant.ID
}

// Spare starts a machine for a record that is yet to be made. It resumes a capture
// that has memory. Otherwise it boots on root, from any capture's disk.
func (m *Manager) Spare(ctx context.Context, sb catalog.Sandbox, root string, from *capture.Capture) (_ *Spare, err error) {
	b := m.newBox(sb.ID)
	s := &Spare{Sandbox: sb, box: b, root: root, tenant: m.tenantOf(sb)}
	defer func() {
		if err != nil {
			err = m.cfg.Capacity.Explain(err)
			s.Discard()
		}
	}()
	if err := os.Mkdir(b.dir, 0o700); err != nil {
		return nil, err
	}
	if err := b.mark(spareMark); err != nil {
		return nil, err
	}
	var machine machine.Machine
	if from != nil && from.Memory != nil {
		machine, err = b.upFrom(ctx, sb, from, b.up(sb))
	} else {
		machine, err = b.coldBoot(ctx, sb, root, from)
	}
	if err != nil {
		return nil, err
	}
	b.hold(machine, sb.Epoch)
	return s, nil
}

// Connect lets it out as its record says. Otherwise its connections wait until it is a sandbox.
func (s *Spare) Connect() {
	if s.box.link != nil {
		s.box.link.Assume(s.Sandbox)
	}
}

// Agent is its guest's.
func (s *Spare) Agent() *client.Client { return s.box.agent }

// Ended reports whether its machine has.
func (s *Spare) Ended() bool { return s.box.hasEnded() }

// While is [vmm.Machine.While].
func (s *Spare) While(ctx context.Context) (context.Context, context.CancelFunc) {
	return s.box.machine.While(ctx)
}

// Capture stages a capture of it. After a [capture.Final] one it can only be discarded.
func (s *Spare) Capture(ctx context.Context, kind capture.Kind) (*capture.Capture, error) {
	b := s.box
	c, err := b.addNames(b.m.cfg.Captures.FromMachine(ctx, b.machine, s.root, b.disk(), kind))
	if err == nil && kind != capture.Final {
		if err = b.agent.Thaw(ctx); err != nil {
			c.Remove()
		}
	}
	return c, err
}

// Become gives it the names and settings of another record, under its own id.
func (s *Spare) Become(ctx context.Context, sb catalog.Sandbox) error {
	b := s.box
	if b.m.tenantOf(sb) != s.tenant {
		return errors.New("its snapshot has been shared, or taken back, since it started")
	}
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	sb.ID = b.id
	s.Sandbox = sb
	if err := b.m.cfg.Booter.Identify(ctx, b.machine, identity(sb)); err != nil {
		return err
	}
	return b.machine.CapCPU(sb.CPUMillicores)
}

// Discard ends it, and removes its files.
func (s *Spare) Discard() {
	if err := s.box.discard(); err != nil {
		s.box.log.Warn("remove a spare machine", "error", err)
	}
	s.box.m.cfg.Capacity.Release(s.box.id)
}

// Enter makes ready sandboxes of all the spares in one commit, or discards them all.
func (m *Manager) Enter(ctx context.Context, spares ...*Spare) (records []catalog.Sandbox, err error) {
	// With their boxes already here, a request that finds a new record waits for its owner.
	m.mu.Lock()
	for _, s := range spares {
		markReady(&s.Sandbox)
		records = append(records, s.Sandbox)
		m.boxes[s.box.id] = s.box
	}
	m.mu.Unlock()
	m.cfg.Booter.Faults.Pass("enter")
	if err = errClosing; !m.suspending.Load() {
		err = m.cfg.Catalog.CreateSandboxes(catalog.Patient(ctx), records)
	}
	m.cfg.Booter.Faults.Pass("entered")
	for _, s := range spares {
		b := s.box
		if errors.Is(err, catalog.ErrInDoubt) {
			// The node is stopping, and its next start keeps it or removes it.
			continue
		} else if err != nil {
			b.locked(func() { delete(m.boxes, b.id) })
			s.Discard()
			continue
		}
		b.unmark(spareMark)
		b.hold(b.machine, b.epoch)
		b.locked(func() {
			if m.ctx.Err() == nil {
				m.owners.Go(b.own)
			}
		})
	}
	return records, err
}
