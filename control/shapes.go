package control

import (
	"cmp"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

// shapes checks the sizes that are asked for, and supplies those that are not.
type shapes struct {
	catalog *catalog.Catalog
	node    shapeNode

	// defaults is the shape of a sandbox that asks for none.
	defaults warren.Shape
}

// shapeNode is what [shapes] needs of this node.
type shapeNode interface {
	Fits(warren.Shape) error
}

// check returns the shape with its sizes rounded up.
func (sh *shapes) check(s warren.Shape) (warren.Shape, error) {
	switch {
	case s.VCPUs < 1:
		return s, warren.Invalidf("vcpus", "vcpus must be at least 1")
	case s.MemBytes < minMemory:
		return s, warren.Invalidf("mem_bytes", "mem_bytes is %d, and must be at least %d (%s)", s.MemBytes, minMemory, bytesize.Size(minMemory))
	case s.FSCapacityBytes < minDisk:
		return s, warren.Invalidf("fs_capacity_bytes",
			"fs_capacity_bytes is %d, and must be at least %d (%s)", s.FSCapacityBytes, minDisk, bytesize.Size(minDisk))
	}
	// The first look keeps the rounding from overflowing.
	if err := sh.fits(s); err != nil {
		return s, err
	}
	s.MemBytes += -s.MemBytes & (sizeStep - 1)
	s.FSCapacityBytes += -s.FSCapacityBytes & (sizeStep - 1)
	return s, sh.fits(s)
}

// fits refuses a shape that no node could ever run.
func (sh *shapes) fits(s warren.Shape) error {
	err := sh.node.Fits(s)
	fitsOther := func(n catalog.Node) bool { return !n.Removed && n.Name != sh.catalog.Self() && placement.Fits(n, s) }
	if err != nil && slices.ContainsFunc(sh.catalog.Members(), fitsOther) {
		return nil
	}
	return err
}

func (sh *shapes) defaultFor(snapshot catalog.Snapshot) warren.Shape {
	return warren.Shape{
		VCPUs:           cmp.Or(snapshot.VCPUs, sh.defaults.VCPUs),
		MemBytes:        cmp.Or(snapshot.MemBytes, sh.defaults.MemBytes),
		FSCapacityBytes: snapshot.FSCapacityBytes,
	}
}
