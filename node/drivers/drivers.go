// Package drivers picks a hypervisor driver by name, and says why one can't run here.
//
// It is implementation, and no part of Warren's Go API.
package drivers

import (
	"context"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/node/hostcheck"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/cloudhypervisor"
	"github.com/warren-sandbox/warren/node/vmm/qemu"
)

// The drivers' names.
const (
	CloudHypervisor = cloudhypervisor.Name
	QEMU            = qemu.Name
)

// Open returns the named driver, if this machine has what it needs.
func Open(ctx context.Context, name string, a *assets.Assets) (vmm.Driver, error) {
	switch name {
	case QEMU:
		return qemu.New(ctx)
	case CloudHypervisor:
		if err := hostcheck.KVM(); err != nil {
			return nil, err
		}
		path, err := a.Hypervisor(ctx)
		if err != nil {
			return nil, err
		}
		return cloudhypervisor.New(path, assets.HypervisorVersion)
	}
	return nil, warren.Invalidf("vmm", "there is no driver %q; use %s or %s", name, CloudHypervisor, QEMU)
}
