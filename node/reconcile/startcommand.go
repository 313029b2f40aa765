package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	// StartCommandID is the command id of a blueprint's start command.
	StartCommandID = "start"
	// maxReadyWait bounds how long requests wait for a blueprint's check after a boot,
	// so that the owner of a broken program can get in to mend it.
	maxReadyWait = time.Minute
	readyEvery   = 250 * time.Millisecond
)

// StartCommand describes a blueprint's start command. run is its snapshot's.
func StartCommand(s catalog.Startup, run warren.RunConfig) wire.Exec {
	return wire.Exec{ID: StartCommandID, Command: s.Command, Run: s.Settings(run), Login: s.Login, Background: true, TTL: wire.Never}
}

// ReadyCommand describes one try of a blueprint's check.
func ReadyCommand(s catalog.Startup, run warren.RunConfig, limit time.Duration) wire.Exec {
	return wire.Exec{Command: s.Ready, Run: s.Settings(run), Login: s.Login, Timeout: limit, CloseStdin: true, KillOnDisconnect: true}
}

// resumesMemory reports whether the sandbox's next machine has its programs running already.
func resumesMemory(sb sandbox.Record, snapshot catalog.Snapshot) bool {
	return sb.Paused() || !sb.Contents.Disk && takesMemoryOf(sb, snapshot)
}

// runStartCommand runs the start command of the sandbox's blueprint in a machine that has just
// come up for sb, unless it is running. The sandbox starts even if the command doesn't.
func (w *worker) runStartCommand(ctx context.Context, sb sandbox.Record) {
	snapshot, err := w.cfg.Catalog.Snapshot(sb.SnapshotID)
	if err != nil {
		return
	}
	if resumesMemory(sb, snapshot) {
		ignored := w.ignoresStartup(ctx, sb)
		w.locked(func() { w.warming = ignored })
		return
	}
	if snapshot.Startup.Command == "" {
		return
	}
	w.locked(func() { w.warming = true })
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	cmd, err := w.agent.Exec(ctx, StartCommand(snapshot.Startup, snapshot.RunConfig))
	if err != nil {
		w.note("the blueprint's start command didn't run: %v", err)
		return
	}
	cmd.Close()
}

// awaitStartCommand lets users in once the blueprint's check passes, or can't.
// That follows the commit, since the program may need the network.
func (w *worker) awaitStartCommand(sb sandbox.Record) error {
	defer w.locked(func() { w.warming = false })
	if w.ignoresStartup(w.parent.ctx, sb) {
		return w.warnOfStartup(sb)
	}
	snapshot, err := w.cfg.Catalog.Snapshot(sb.SnapshotID)
	if err != nil {
		return err
	}
	wanted, cancel := w.untilOvertaken(sb)
	defer cancel()
	running, cancel := w.machine.While(wanted)
	defer cancel()
	err = awaitReady(running, w.agent, snapshot)
	if err == nil || running.Err() != nil {
		return nil
	}
	why := fmt.Sprintf("the blueprint's program isn't ready after the boot: %v; the command %q has its output", err, StartCommandID)
	w.note("%s", why)
	return w.report(sb, sandbox.Warned{Message: why})
}

func awaitReady(ctx context.Context, agent *client.Client, snapshot catalog.Snapshot) error {
	asked := time.Duration(snapshot.Startup.ReadyTimeoutSeconds) * time.Second
	limit := min(cmp.Or(asked, maxReadyWait), maxReadyWait)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("its check didn't pass within %s", limit))
	defer cancel()
	ctx, giveUp := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		// One that ends well has left a daemon.
		if err := succeeds(agent.Attach(ctx, wire.Attach{ID: StartCommandID})); err != nil {
			giveUp(fmt.Errorf("its start command failed: %w", err))
		}
	}()
	defer func() {
		giveUp(nil)
		<-watched
	}()
	check := ReadyCommand(snapshot.Startup, snapshot.RunConfig, limit)
	for succeeds(agent.Exec(ctx, check)) != nil {
		if err := vmm.Sleep(ctx, readyEvery); err != nil {
			return err
		}
	}
	return nil
}

// succeeds follows a command to its end, and drops its output.
func succeeds(cmd *client.Command, err error) error {
	if err != nil {
		return err
	}
	defer cmd.Close()
	for {
		event, err := cmd.Next()
		switch {
		case err != nil:
			return err
		case event.Kind == client.Exit && event.ExitCode != 0:
			return fmt.Errorf("it exited with code %d", event.ExitCode)
		case event.Kind == client.Exit:
			return nil
		}
	}
}
