// Package client owns the host's end of the guest protocol. It trusts nothing
// that a guest sends: it bounds every frame, count and wait.
//
// Each call has a connection of its own, and ends when its context does, with
// the context's cause. A guest's refusal is a [*wire.Error]. A fault in the
// transport or the protocol is a [warren.ErrUnavailable], after which the guest
// may or may not have acted.
//
// It is implementation, and no part of Warren's Go API.
package client

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren/guest/wire"
)

// Client calls one guest's agent. It is safe for concurrent use.
type Client struct {
	dial func(context.Context) (net.Conn, error)
	// ports counts the open [Port]s.
	ports *atomic.Int32
	// followers counts the open [Command]s.
	followers *atomic.Int32
	pulse     *pulse
	// latest is nil unless [Client.WithEndings] set it, and earlier is what it returned then.
	latest  func() *Ending
	earlier *Ending
}

// New returns a Client that reaches the agent through dial.
func New(dial func(context.Context) (net.Conn, error)) *Client {
	return &Client{dial: dial, ports: new(atomic.Int32), followers: new(atomic.Int32), pulse: newPulse()}
}

// Hello makes one try to reach the agent, which answers only once the guest is fully up, or is blank and waits for its root.
func (c *Client) Hello(ctx context.Context) (wire.Hello, error) {
	k, err := c.start(ctx, wire.CallHello, 0, nil)
	if err != nil {
		return wire.Hello{}, err
	}
	defer k.close()
	if err := k.reply(nil); err != nil {
		return wire.Hello{}, err
	}
	return k.hello, nil
}

// MountRoot has a blank guest finish its boot, on the root that it has been given. It is safe to repeat.
func (c *Client) MountRoot(ctx context.Context) error {
	return c.do(ctx, wire.CallMountRoot, wire.CapMachine, nil, nil)
}

// Freeze stops the workload and syncs the disk. Once the guest has run for
// thawAfter it takes the capture as abandoned and thaws by itself; time in a
// snapshot doesn't count. With [wire.Never] it waits for ever, as suits a template.
func (c *Client) Freeze(ctx context.Context, thawAfter time.Duration) error {
	return c.do(ctx, wire.CallFreeze, wire.CapMachine, wire.Freeze{ThawAfter: thawAfter}, nil)
}

// FreezeForDisk is [Client.Freeze] for a capture that keeps no memory, and is quicker.
func (c *Client) FreezeForDisk(ctx context.Context, thawAfter time.Duration) error {
	return c.do(ctx, wire.CallFreeze, wire.CapMachine, wire.Freeze{ThawAfter: thawAfter, DiskOnly: true}, nil)
}

// HoldFree has a frozen guest hold free blocks of its memory while take runs.
func (c *Client) HoldFree(ctx context.Context, request wire.HoldFree, take func(wire.Blocks) error) error {
	k, err := c.start(ctx, wire.CallHoldFree, wire.CapHoldFree, request)
	if err != nil {
		return err
	}
	defer k.close()
	var held wire.Held
	if err := k.reply(&held); err != nil {
		return err
	}
	// A guest can make the host look at no more than it was asked for.
	held.Blocks = held.Blocks[:min(len(held.Blocks), len(request.Wanted))]
	takeErr := take(held.Blocks)
	if err := k.write(wire.Append(nil, wire.TypeEnd, nil)); err != nil {
		return err
	}
	return errors.Join(takeErr, k.reply(nil))
}

// Thaw lets the workload of a guest that was frozen, and not cloned, run again.
func (c *Client) Thaw(ctx context.Context) error {
	return c.do(ctx, wire.CallThaw, wire.CapMachine, nil, nil)
}

// AfterRestore reseeds the guest, sets its clock, hostname and machine id, and
// thaws it. A cold boot needs it too. It is safe to repeat.
func (c *Client) AfterRestore(ctx context.Context, id wire.Identity) error {
	id.Time = id.Time.UTC()
	needs := wire.CapMachine
	if len(id.Volumes) > 0 || id.Mounts != nil {
		needs |= wire.CapStorage
	}
	return c.do(ctx, wire.CallAfterRestore, needs, id, nil)
}

// Shutdown ends the workload and flushes the disk. The guest then powers off.
func (c *Client) Shutdown(ctx context.Context) error {
	return c.do(ctx, wire.CallShutdown, wire.CapMachine, nil, nil)
}

// Activity reports what the guest says of its commands. Neither figure is negative.
func (c *Client) Activity(ctx context.Context) (wire.Activity, error) {
	var a wire.Activity
	if err := c.do(ctx, wire.CallActivity, wire.CapExec, nil, &a); err != nil {
		return wire.Activity{}, err
	}
	return wire.Activity{Running: max(a.Running, 0), IdleFor: max(a.IdleFor, 0)}, nil
}

// do makes a call that is one request and one reply.
func (c *Client) do(ctx context.Context, t wire.Type, needs wire.Capabilities, args, result any) error {
	k, err := c.start(ctx, t, needs, args)
	if err != nil {
		return err
	}
	defer k.close()
	return k.reply(result)
}
