// Package drivers picks a hypervisor driver by name, and says why one can't run here. For Cloud Hypervisor
// it picks the first build that qualifies, and keeps the builds that saved memory still needs.
//
// It is implementation, and no part of Warren's Go API.
package drivers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/chrelease"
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

// Config says where builds of Cloud Hypervisor are found, and how they are tested.
type Config struct {
	Assets      *assets.Assets
	GuestBinary string
	// DataDir is the node's, if there is a node. Tests of a build run there, and otherwise in the assets directory.
	DataDir string
	// BootTimeout is how long a test's guest has to answer.
	BootTimeout time.Duration
	// Retest runs a build again although it has passed before.
	Retest bool
	Log    *slog.Logger
}

// Open returns the named driver, if this machine has what it needs.
func Open(ctx context.Context, name string, c Config) (vmm.Driver, error) {
	switch name {
	case QEMU:
		return qemu.New(ctx)
	case CloudHypervisor:
		if err := hostcheck.KVM(); err != nil {
			return nil, err
		}
		driver, refusals, err := c.Choose(ctx)
		if errors.Is(err, errNoRoom) {
			return c.withoutTest(ctx, err)
		}
		if err == nil && len(refusals) > 0 {
			c.Log.Warn("falling back to Cloud Hypervisor "+driver.Traits().Version, "reason", errors.Join(refusals...))
		}
		return driver, err
	}
	return nil, warren.Invalidf("vmm", "there is no driver %q; use %s or %s", name, CloudHypervisor, QEMU)
}

// withoutTest lets a node start on a full disk, to adopt its machines and be cleared. It prefers a build that the node has run before.
func (c Config) withoutTest(ctx context.Context, why error) (vmm.Driver, error) {
	for _, path := range slices.Concat(c.kept(), []string{c.Assets.Fallback}, c.Candidates()) {
		if build, err := c.identify(ctx, path); err == nil {
			c.Log.Warn("using Cloud Hypervisor "+build.Version+" untested until the node's next start", "reason", why)
			return cloudhypervisor.New(build, cloudhypervisor.Untested), nil
		}
	}
	return nil, why
}

// Choose returns a driver for the first build that qualifies, and why those before it didn't.
func (c Config) Choose(ctx context.Context) (_ vmm.Driver, refusals []error, _ error) {
	var tried []string
	for _, path := range c.Candidates() {
		build, err := c.identify(ctx, path)
		if err != nil {
			refusals = append(refusals, err)
			continue
		}
		if slices.Contains(tried, build.Digest) {
			continue
		}
		tried = append(tried, build.Digest)
		methods, err := c.Qualify(ctx, build)
		if err == nil {
			return cloudhypervisor.New(build, methods), refusals, nil
		}
		if ctx.Err() != nil || errors.Is(err, ErrUntested) {
			return nil, refusals, err
		}
		refusals = append(refusals, err)
	}
	remedy := fmt.Sprintf("`sudo warren setup` downloads %s, or takes a copy with --hypervisor PATH", chrelease.Preferred.Version)
	if len(refusals) == 0 {
		return nil, nil, warren.Errorf(warren.ErrNotFound, "%s is neither in the assets nor on PATH; %s", chrelease.Program, remedy)
	}
	return nil, refusals, warren.Errorf(warren.ErrUnsupported, "%w; %s", errors.Join(refusals...), remedy)
}
