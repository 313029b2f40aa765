package control

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/control/script"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	// timeoutExitCode is the one that timeout(1) uses.
	timeoutExitCode = 124
	// guestGrace is how long after a command's timeout its guest, which is hostile, has to say so.
	guestGrace = time.Minute
)

// runCommand runs a command to its end in one of this node's sandboxes, and keeps up to room bytes of each stream.
func (s *scriptSandboxes) runCommand(
	ctx context.Context, caller Caller, id string, command script.Command, room int,
) (out script.Output, err error) {
	if err := checkRunConfig(command.Run); err != nil {
		return out, err
	}
	ctx, leave := s.visits.Begin(ctx, id)
	defer leave()
	agent, run, release, err := s.guests.Use(ctx, caller, id)
	if err != nil {
		return out, err
	}
	defer release()
	ctx, cancel := context.WithTimeout(ctx, command.Timeout+guestGrace)
	defer cancel()
	running, err := agent.Exec(ctx, wire.Exec{
		ID:               uuid.NewString(),
		Command:          command.Command,
		Run:              run.With(command.Run),
		Timeout:          command.Timeout,
		KillOnDisconnect: true,
		CloseStdin:       command.Stdin == "",
	})
	if err != nil {
		return out, inDoubt(err)
	}
	fed := make(chan struct{})
	defer func() {
		_ = running.Close()
		<-fed
	}()
	go func() {
		defer close(fed)
		if command.Stdin != "" && running.Input([]byte(command.Stdin)) == nil {
			_ = running.CloseStdin()
		}
	}()
	var streams [2]strings.Builder
	left, holding := [2]int{room, room}, s.scripts.Hold(caller.User)
	defer holding.Release()
	for {
		event, err := running.Next()
		if failure, ok := errors.AsType[*wire.Error](err); ok && failure.Code == wire.CodeCommandTimeout {
			out.TimedOut, event = true, client.Event{Kind: client.Exit, ExitCode: timeoutExitCode}
		} else if err != nil {
			return out, inDoubt(err)
		}
		if event.Kind == client.Exit {
			out.ExitCode = event.ExitCode
			out.Stdout = strings.ToValidUTF8(streams[0].String(), "")
			out.Stderr = strings.ToValidUTF8(streams[1].String(), "")
			return out, nil
		}
		i := event.Kind - client.Stdout
		kept := event.Data[:min(len(event.Data), left[i])]
		for script.Weight(kept) > left[i] {
			kept = kept[:len(kept)/2]
		}
		if !holding.Take(script.Weight(kept)) {
			kept = nil
		}
		streams[i].Write(kept)
		// Nothing follows a gap.
		left[i] -= script.Weight(kept)
		if len(kept) < len(event.Data) {
			left[i], out.Truncated = 0, true
		}
	}
}

// inDoubt marks any failure but the guest's own refusal as one after which the command may have run.
func inDoubt(err error) error {
	if _, refused := errors.AsType[*wire.Error](err); refused {
		return err
	}
	return fmt.Errorf("the sandbox %w: %s", peer.ErrNoAnswer, err.Error())
}
