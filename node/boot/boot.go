// Package boot brings a machine to the point where its guest can be used.
//
// It is implementation, and no part of Warren's Go API.
package boot

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/rollback"
	"github.com/warren-sandbox/warren/node/vmm"
)

// ErrSilent means that a machine ran, and its guest said nothing in time.
var ErrSilent = errors.New("the guest never answered")

// Booter starts machines.
type Booter struct {
	*vmm.Host
	// Timeout is how long a guest has to answer once its machine runs.
	Timeout time.Duration
}

// Up starts a machine and gives its guest fresh entropy, the time, and the names
// in id. On error nothing is left of the machine.
func (b Booter) Up(ctx context.Context, spec vmm.Spec, id wire.Identity) (_ *vmm.Machine, err error) {
	m, err := b.Start(ctx, spec)
	if err != nil {
		return nil, err
	}
	undo := rollback.Stack{m.Destroy}
	defer undo.RunOnError(ctx, &err)
	err = b.Call(ctx, m, spec.Console, func(ctx context.Context) error {
		for {
			err := identify(ctx, m, id)
			// The first connection after a restore can be reset.
			if !errors.Is(err, warren.ErrUnavailable) || vmm.Sleep(ctx, 20*time.Millisecond) != nil {
				return err
			}
		}
	})
	if err == nil {
		// Until now only the kernel and the agent have run, and a small share would only slow them.
		err = m.CapCPU(spec)
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

// Call bounds a call to a guest that is coming up, and says why it failed.
func (b Booter) Call(ctx context.Context, m *vmm.Machine, console vmm.Console, call func(context.Context) error) error {
	running, cancel := m.While(ctx)
	defer cancel()
	bounded, cancel := context.WithTimeout(running, b.Timeout)
	defer cancel()
	err := call(bounded)
	if err == nil {
		return nil
	}
	select {
	case <-m.Done():
		<-running.Done()
	default:
	}
	switch {
	case running.Err() != nil:
		return context.Cause(running)
	case bounded.Err() != nil:
		return m.Failure("%w in the %s that --boot-timeout allows%s", ErrSilent, b.Timeout, console.LastWords())
	}
	return m.Failure("the guest failed to start: %w", err)
}

// identify connects first, so that the time that it sends is still right when it arrives.
func identify(ctx context.Context, m *vmm.Machine, id wire.Identity) error {
	conn, err := m.Dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	id.Entropy, id.Time = make([]byte, 64), time.Now()
	rand.Read(id.Entropy)
	return client.New(func(context.Context) (net.Conn, error) { return conn, nil }).AfterRestore(ctx, id)
}
