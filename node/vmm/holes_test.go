package vmm_test

import (
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/jail"
	"github.com/warren-sandbox/warren/node/vmm/vmmtest"
)

func TestFreedMemoryGoesBackAndNothingElseDoes(t *testing.T) {
	b := vmmtest.New(t)
	if !b.Isolates {
		t.Skip(b.Name, "gives no memory back")
	}
	// With 4 GiB, the memory's file is opened twice.
	parent := b.Run(t, b.Spec(t, vmm.TemplateBoot, warren.Shape{VCPUs: 1, MemBytes: 4 << 30, FSCapacityBytes: 256 << 20}), "parent")
	inherited := parent.Sh(t, "head -c 16M /dev/urandom >/dev/shm/inherited; md5sum </dev/shm/inherited")
	clone := b.Template(t, parent)
	useAndFree := func(g *vmmtest.Guest) {
		t.Helper()
		g.Sh(t, "head -c 128M /dev/zero >/dev/shm/freed")
		held := kib(t, g.PID(), "Anonymous")
		g.Sh(t, "rm -f /dev/shm/freed /dev/shm/inherited")
		testenv.Eventually(t, "most of it is back", func() bool { return held-kib(t, g.PID(), "Anonymous") > 96<<10 })
	}

	g := b.Run(t, clone(), "clone")
	kept := g.Sh(t, "head -c 16M /dev/urandom >/dev/shm/kept; md5sum </dev/shm/kept")
	useAndFree(g)
	testenv.Equal(t, "what a sibling inherits", b.Run(t, clone(), "sibling").Sh(t, "md5sum </dev/shm/inherited"), inherited)

	child := b.Run(t, b.Capture(t, g)(), "child")
	useAndFree(child)
	testenv.Equal(t, "what its child kept", child.Sh(t, "md5sum </dev/shm/kept"), kept)

	child.Sh(t, "head -c 32M /dev/urandom >/file; sync")
	full := cowfs.Allocated(child.Spec.Disk)
	child.Sh(t, "rm /file; sync")
	testenv.Eventually(t, "its disk still gets holes", func() bool { return full-cowfs.Allocated(child.Spec.Disk) > 24<<20 })
}

// mistaken is a driver that is wrong about the order in which its hypervisor opens files.
type mistaken struct{ vmm.Driver }

func (m mistaken) Traits() vmm.Traits {
	traits := m.Driver.Traits()
	traits.MemoryOpensAmong = jail.Descriptors{From: 3, To: 500}
	return traits
}

func TestADiskNeverHasItsHolesSkipped(t *testing.T) {
	b := vmmtest.New(t)
	b.Driver = mistaken{b.Driver}
	_, err := b.Start(t.Context(), b.Spec(t, vmm.ColdBoot, vmmtest.Small))
	testenv.Fails(t, err, warren.ErrBootFailed, "unknown order")
	m, err := b.Start(t.Context(), b.Spec(t, vmm.ColdBoot, vmmtest.Small))
	testenv.Must(t, err)
	testenv.Must(t, m.Destroy(t.Context()))
}
