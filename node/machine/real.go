package machine

import (
	"context"

	"github.com/warren-sandbox/warren/node/vmm"
)

// Open returns a host of real machines.
func Open(cfg vmm.Config) (Host, error) {
	host, err := vmm.NewHost(cfg)
	if err != nil {
		return nil, err
	}
	return Real(host), nil
}

// Real returns a [vmm.Host] as a [Host].
func Real(host *vmm.Host) Host { return realHost{host} }

// realHost and realMachine turn vmm's pointers into interfaces, and a nil pointer into a nil interface.
type (
	realHost    struct{ *vmm.Host }
	realMachine struct{ *vmm.Machine }
)

func (h realHost) Start(ctx context.Context, spec vmm.Spec) (Machine, error) {
	m, err := h.Host.Start(ctx, spec)
	if err != nil {
		return nil, err
	}
	return realMachine{m}, nil
}

func (h realHost) Adopt(ctx context.Context, dir string, console vmm.Console) (Machine, error) {
	m, err := h.Host.Adopt(ctx, dir, console)
	if err != nil || m == nil {
		return nil, err
	}
	return realMachine{m}, nil
}

func (h realHost) Hypervisor() vmm.Traits { return h.Traits }

func (h realHost) OlderHypervisors() []vmm.Traits {
	var older []vmm.Traits
	for _, driver := range h.Older {
		older = append(older, driver.Traits())
	}
	return older
}

func (m realMachine) BeginSaving(dir string) (Saving, error) {
	saving, err := m.Machine.BeginSaving(dir)
	if err != nil {
		return nil, err
	}
	return saving, nil
}
