package node

import (
	"context"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/template"
	"github.com/warren-sandbox/warren/node/tenant"
	"github.com/warren-sandbox/warren/node/vmm"
)

// Check refuses a snapshot that is damaged, or whose memory is wanted and can't be
// resumed here, or whose disk there is no room to clone. It pulls an image that was evicted.
func (n *Node) Check(ctx context.Context, snapshot catalog.Snapshot, memory bool) error {
	_, release, err := n.snapshots.Image(ctx, snapshot)
	if err != nil {
		return err
	}
	defer release()
	c, err := n.snapshots.Capture(ctx, snapshot, memory)
	if err != nil {
		return err
	}
	return n.captures.Room(c.Disk())
}

// Prepare is [Node.PrepareFor] the snapshot's owner. The default snapshot has
// none, so its template goes to the first user who needs one.
func (n *Node) Prepare(ctx context.Context, snapshot catalog.Snapshot, shape warren.Shape) error {
	if snapshot.Name == warren.DefaultSnapshot {
		return n.PrepareFor(ctx, "", snapshot, shape)
	}
	return n.PrepareFor(ctx, snapshot.CreatedBy, snapshot, shape)
}

// PrepareFor gets all that a user's create of that snapshot and shape needs, unless the node has it.
func (n *Node) PrepareFor(ctx context.Context, user string, snapshot catalog.Snapshot, shape warren.Shape) error {
	image, release, err := n.snapshots.Image(ctx, snapshot)
	if err != nil {
		return err
	}
	defer release()
	c, err := n.snapshots.Capture(ctx, snapshot, true)
	if err != nil {
		return err
	}
	id := n.tenants.Of(user, snapshot)
	if c != nil && c.Memory != nil {
		return n.prepareFiles(ctx, id, vmm.Spec{Origin: vmm.Clone, Root: c.Root(), Template: c.Dir})
	}
	if err := n.ledger.Pressure(); err != nil {
		return err
	}
	recipe := template.Recipe{SnapshotID: snapshot.ID, Tenant: id, Image: image, Shape: shape, Disk: c.Disk()}
	if snapshot.Name == warren.DefaultSnapshot {
		n.defaultRecipe.CompareAndSwap(nil, &recipe)
	}
	if required, ok := recipe.Required(); ok {
		if err := n.templates.Prepare(ctx, required); err != nil {
			return n.ledger.Explain(err)
		}
	}
	if id == "" {
		return nil
	}
	return n.prepareFiles(ctx, id, vmm.Spec{Root: image.RootDisk})
}

// prepareFiles makes the copies that a tenant needs for such a machine.
func (n *Node) prepareFiles(ctx context.Context, id tenant.ID, spec vmm.Spec) error {
	_, release, err := n.tenants.Isolate(ctx, id, spec)
	if err != nil {
		return n.ledger.Explain(err)
	}
	release()
	return nil
}

// Keep makes a staged capture the content of a snapshot. Once that is safe on disk,
// it describes it in the snapshot and calls commit. On error the capture is gone.
func (n *Node) Keep(ctx context.Context, s *catalog.Snapshot, c *capture.Capture, commit func() error) error {
	err := n.snapshots.Keep(ctx, s.ID, c, func() error {
		s.Needs = c.Needs()
		s.Capture, s.FSUsedBytes = c.Digest, cowfs.Allocated(c.Root())+s.PackedBytes()+cowfs.Allocated(c.Disk())
		if c.Memory != nil {
			shape := c.Memory.Shape
			if s.VCPUs != shape.VCPUs {
				s.CPUMillicores = 1000 * shape.VCPUs
			}
			s.VCPUs = shape.VCPUs
			s.MemBytes = shape.MemBytes
			s.FSCapacityBytes = shape.FSCapacityBytes
			// A filesystem that has yet to count the file's blocks must not make this zero.
			s.MemorySnapshotSizeBytes = max(c.MemoryBytes(), 1)
		}
		return commit()
	})
	return n.ledger.Explain(err)
}
