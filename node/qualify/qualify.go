// Package qualify finds out what a build of Cloud Hypervisor can do on this host, by having it
// boot, clone, capture and restore real machines, in the jail that sandboxes get.
//
// It is implementation, and no part of Warren's Go API.
package qualify

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/warren-sandbox/warren/internal/chrelease"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/cloudhypervisor"
)

// Config is what the machines are made of.
type Config struct {
	// Dir is made for them, and removed. Two runs in one directory take turns.
	Dir string
	// Kernel is a path, and Initramfs the archive itself.
	Kernel    string
	Initramfs []byte
	// Timeout is how long a guest has to answer.
	Timeout time.Duration
	// Log is told of each method that is given up, and why.
	Log *slog.Logger
}

// Failure names the step at which a build failed.
type Failure struct {
	Step string
	Err  error
}

func (f *Failure) Error() string { return fmt.Sprintf("it failed to %s: %v", f.Step, f.Err) }
func (f *Failure) Unwrap() error { return f.Err }

// step names what err is a failure to do. A nil error stays nil.
func step(name string, err error) error {
	if err == nil {
		return nil
	}
	return &Failure{Step: name, Err: err}
}

// Result is what a test found.
type Result struct {
	// Methods are the best that work.
	Methods cloudhypervisor.Methods
	// TimedOut says that something was given up because a guest was too slow, which a busy host can cause.
	TimedOut bool
}

// errSlow means that a guest had answered, and then didn't in time.
var errSlow = errors.New("the guest didn't answer")

// Run tests a build. If no methods work with it, the error is a [Failure].
func Run(ctx context.Context, c Config, build cloudhypervisor.Build) (_ Result, err error) {
	r, err := openRig(ctx, c, build)
	if err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, r.close(context.WithoutCancel(ctx))) }()

	// A build ignores the request for a device that it doesn't know.
	methods := cloudhypervisor.Methods{GenerationID: true, CopyOnWrite: true, Reclaim: cloudhypervisor.ReclaimBySkippingHoles}
	found, err := r.findMethods(ctx, methods)
	if err != nil && ctx.Err() == nil {
		r.giveUp("the first choice of methods", err)
		// A build that opens its files in another order, or whose VMGenID is at fault, may do without those.
		if errors.Is(err, vmm.ErrUnknownOrder) {
			methods.Reclaim = cloudhypervisor.ReclaimNothing
		} else {
			methods.GenerationID = false
		}
		found, err = r.findMethods(ctx, methods)
	}
	if err != nil {
		return Result{TimedOut: r.timedOut}, err
	}
	// A guest gets no flawed device, even this one.
	if chrelease.PmemFlaw(build.Version) == "" {
		err := r.tryPmem(ctx, found)
		found.Pmem = err == nil
		r.giveUp("pmem", err)
	}
	return Result{Methods: found, TimedOut: r.timedOut}, context.Cause(ctx)
}

// giveUp does nothing for a nil error.
func (r *rig) giveUp(method string, err error) {
	if err != nil {
		r.timedOut = r.timedOut || errors.Is(err, errSlow) || errors.Is(err, boot.ErrSilent)
		r.Log.Info("a method doesn't work with this build", "method", method, "reason", err)
	}
}

// findMethods goes through a sandbox's life, and returns those of the methods that work.
func (r *rig) findMethods(ctx context.Context, methods cloudhypervisor.Methods) (cloudhypervisor.Methods, error) {
	template, hasGenerationID, err := r.bootTemplate(ctx, methods, vmm.RootBlock)
	if err != nil {
		return methods, err
	}
	methods.GenerationID = hasGenerationID
	capture, err := r.cloneAndCapture(ctx, methods, template, ballastBytes)
	if err != nil && ctx.Err() == nil {
		r.giveUp("copyonwrite", err)
		methods.CopyOnWrite = false
		capture, err = r.cloneAndCapture(ctx, methods, template, ballastBytes)
	}
	if err != nil {
		return methods, err
	}
	methods.Reclaim = r.findReclaim(ctx, methods, capture)
	return methods, nil
}

// findReclaim prefers the balloon alone to the method that is in use.
func (r *rig) findReclaim(ctx context.Context, methods cloudhypervisor.Methods, capture saved) cloudhypervisor.Reclaim {
	for _, reclaim := range []cloudhypervisor.Reclaim{cloudhypervisor.ReclaimByBalloon, methods.Reclaim} {
		methods.Reclaim = reclaim
		if reclaim == cloudhypervisor.ReclaimNothing {
			break
		}
		err := r.checkReclaim(ctx, methods, capture)
		if err == nil {
			return reclaim
		}
		r.giveUp("reclaim by "+string(reclaim), err)
	}
	// The method in use has done no harm, and on a busy host it may only have been slow.
	return methods.Reclaim
}

func (r *rig) tryPmem(ctx context.Context, methods cloudhypervisor.Methods) error {
	template, _, err := r.bootTemplate(ctx, methods, vmm.RootPmem)
	if err != nil {
		return err
	}
	_, err = r.cloneAndCapture(ctx, methods, template, 0)
	return err
}
