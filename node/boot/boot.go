// Package boot brings a machine to the point where its guest can be used.
//
// It is implementation, and no part of Warren's Go API.
package boot

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"net"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/fault"
	"github.com/warren-sandbox/warren/internal/phase"
	"github.com/warren-sandbox/warren/internal/rollback"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/vmm"
)

// ErrSilent means that a machine ran, and its guest said nothing in time.
var ErrSilent = errors.New("the guest never answered")

// Booter starts machines on a host, and waits for their guests.
type Booter struct {
	machine.Host
	Log *slog.Logger
	// Faults is the node's hook for fault points. It may be nil.
	Faults fault.Hook
	// Timeout is how long a guest has to answer once its machine runs.
	Timeout time.Duration
	// Trust returns what guests are to trust. It may be nil.
	Trust func() wire.Trust
}

// Up starts a machine and gives its guest fresh entropy, the time, and the names
// in id. On error nothing is left of the machine.
func (b Booter) Up(ctx context.Context, spec vmm.Spec, id wire.Identity) (machine.Machine, error) {
	id.HangUp = true
	isFirstBoot := spec.Origin != vmm.Clone || spec.Blank
	if isFirstBoot && b.Trust != nil {
		id.Trust.Roots = b.Trust().Roots
	}
	return b.start(ctx, spec, func(m machine.Machine) error {
		if spec.Blank {
			if err := b.callUntilAnswered(ctx, m, client.New(m.Dial).MountRoot); err != nil {
				return err
			}
		}
		return b.Identify(ctx, m, id)
	})
}

// UpFrozen is [Booter.Up] for a guest that is to run nothing yet: a clone that stays frozen until [Booter.Identify], or a blank template.
func (b Booter) UpFrozen(ctx context.Context, spec vmm.Spec) (machine.Machine, error) {
	return b.start(ctx, spec, func(m machine.Machine) error {
		return b.callUntilAnswered(ctx, m, func(ctx context.Context) error {
			_, err := client.New(m.Dial).Hello(ctx)
			return err
		})
	})
}

func (b Booter) start(ctx context.Context, spec vmm.Spec, greet func(machine.Machine) error) (_ machine.Machine, err error) {
	m, err := b.Start(ctx, spec)
	if err != nil {
		return nil, err
	}
	undo := rollback.Stack{m.Destroy}
	defer undo.RunOnError(ctx, &err)
	if err := greet(m); err != nil {
		return nil, err
	}
	phase.End(ctx, "handshake")
	// Until now only the kernel and the agent have run, and a small share would only slow them.
	if err := m.CapCPU(spec.CPUMillicores); err != nil {
		return nil, err
	}
	return m, nil
}

// Identify gives a guest fresh entropy, the time, its resolver and CAs, and any
// names in id, and thaws it.
func (b Booter) Identify(ctx context.Context, m machine.Machine, id wire.Identity) error {
	id.Resolver = wire.HostIP
	id.Rescan = len(id.Volumes) > 0 && !b.Hypervisor().AnnouncesDevices
	if b.Trust != nil {
		id.Trust.CAs = b.Trust().CAs
	}
	return b.callUntilAnswered(ctx, m, func(ctx context.Context) error {
		// Connecting first keeps the time right when it arrives.
		conn, err := m.Dial(ctx)
		if err != nil {
			return warren.Errorf(warren.ErrUnavailable, "connect to the guest's agent: %w", err)
		}
		defer conn.Close()
		id.Time = time.Now()
		id.Entropy = make([]byte, 64)
		rand.Read(id.Entropy)
		return client.New(func(context.Context) (net.Conn, error) { return conn, nil }).AfterRestore(ctx, id)
	})
}

// callUntilAnswered repeats a call whose connection is reset, as the first after a restore can be.
func (b Booter) callUntilAnswered(ctx context.Context, m machine.Machine, call func(context.Context) error) error {
	return b.Call(ctx, m, func(ctx context.Context) error {
		for {
			err := call(ctx)
			if !errors.Is(err, warren.ErrUnavailable) {
				return err
			}
			if vmm.Sleep(ctx, 20*time.Millisecond) != nil {
				return err
			}
		}
	})
}

// Call bounds a call to a guest that is coming up, and says why it failed.
func (b Booter) Call(ctx context.Context, m machine.Machine, call func(context.Context) error) error {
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
		return m.Failure("%w in the %s that --boot-timeout allows%s", ErrSilent, b.Timeout, m.LastWords())
	}
	return m.Failure("the guest failed to start: %w", err)
}

// readProfiles brings in what a login shell reads, as E2B's clients ask for one. It runs none of that.
const readProfiles = `for f in /etc/profile /etc/profile.d/* /etc/bash.bashrc /home/user/.profile /home/user/.bashrc; do
	if [ -f "$f" ]; then read -r _ <"$f"; fi
done; echo warm`

// WarmUp runs commands that do nothing, so that a user's first finds the pages that it needs in place.
func WarmUp(ctx context.Context, agent *client.Client, run warren.RunConfig) {
	runIdly(ctx, agent, run, readProfiles, false)
	Echo(ctx, agent, run, true)
}

// Echo runs one such command. The SDKs ask for its output as text, and the Go client as raw bytes.
func Echo(ctx context.Context, agent *client.Client, run warren.RunConfig, raw bool) {
	runIdly(ctx, agent, run, "echo warm", raw)
}

// runIdly takes only the locale from run, as other variables can make a shell do things. A guest with no shell goes without.
func runIdly(ctx context.Context, agent *client.Client, run warren.RunConfig, line string, raw bool) {
	locale := maps.Clone(run.EnvVars)
	maps.DeleteFunc(locale, func(name, _ string) bool { return name != "LANG" && !strings.HasPrefix(name, "LC_") })
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	cmd, err := agent.Exec(ctx, wire.Exec{
		Command: line, Run: warren.RunConfig{EnvVars: locale}, Raw: raw, CloseStdin: true, KillOnDisconnect: true,
		Timeout: time.Minute, IdleTimeout: time.Minute, TTL: time.Millisecond,
	})
	if err != nil {
		return
	}
	defer cmd.Close()
	for err == nil {
		_, err = cmd.Next()
	}
}
