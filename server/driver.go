package server

import (
	"context"
	"fmt"
	"net"

	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/node/vmm"
)

// chooseDriver completes the node's settings with the driver of new machines, and with where other builds are found.
func (s *server) chooseDriver(ctx context.Context) (err error) {
	cfg := &s.cfg.Node
	cfg.Builds.Assets = cfg.Assets
	cfg.Builds.GuestBinary = cfg.GuestBinary
	cfg.Builds.DataDir = s.parts.Dir
	cfg.Builds.BootTimeout = cfg.BootTimeout
	cfg.Builds.Log = s.cfg.Log
	if cfg.Driver == nil {
		cfg.Driver, err = openDriver(ctx, s.cfg.VMM, OnLoopback(s.cfg.Listener), cfg.Builds)
		if err != nil {
			return err
		}
	}
	flaw := cfg.Driver.Traits().PmemFlaw
	if cfg.RootDevice == vmm.RootPmem && flaw != "" {
		s.cfg.Log.Warn("--root-device pmem gives guests a device with a known flaw: " + flaw)
	}
	return nil
}

// OnLoopback reports whether only this machine can reach a listener.
func OnLoopback(listener net.Listener) bool {
	addr, ok := listener.Addr().(*net.TCPAddr)
	return ok && addr.IP.IsLoopback()
}

func openDriver(ctx context.Context, name string, loopback bool, builds drivers.Config) (vmm.Driver, error) {
	if name == AutoDriver {
		driver, err := drivers.Open(ctx, drivers.CloudHypervisor, builds)
		if err == nil {
			return driver, nil
		}
		if ctx.Err() != nil {
			return nil, err
		}
		if !loopback {
			return nil, fmt.Errorf("can't use Cloud Hypervisor: %w; "+
				"QEMU is not a security boundary, so off loopback it takes --vmm qemu", err)
		}
		builds.Log.Warn("can't use Cloud Hypervisor, so falling back to QEMU", "reason", err)
		name = drivers.QEMU
	}
	driver, err := drivers.Open(ctx, name, builds)
	if err != nil {
		return nil, err
	}
	if !driver.Traits().Isolates {
		builds.Log.Warn("sandboxes run in QEMU's emulation, which is slow and is not a security boundary")
	}
	return driver, nil
}
