// Package startup keeps a sandbox's startup command running, and copies its output to the console.
package startup

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/agent/internal/command"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	// The wait before a restart doubles with each run that is shorter than steadyRun.
	firstWait = time.Second
	maxWait   = 5 * time.Minute
	steadyRun = 10 * time.Second
	// stopWait is how long a command that is being replaced has between SIGTERM and SIGKILL.
	stopWait = 10 * time.Second
)

// Supervisor runs one command at a time, and starts it again whenever it ends.
type Supervisor struct {
	commands *command.Table
	// env returns the variables that lie under the command's own.
	env func() map[string]string
	log *lossyWriter

	mu     sync.Mutex
	wanted wire.Startup
	// stop ends the supervision of the wanted command, and stopped is closed once that command has ended.
	stop    context.CancelFunc
	stopped chan struct{}
}

// New returns a supervisor that has no command.
func New(commands *command.Table, env func() map[string]string, console io.Writer) *Supervisor {
	s := &Supervisor{commands: commands, env: env, log: &lossyWriter{to: console}, stop: func() {}, stopped: make(chan struct{})}
	close(s.stopped)
	return s
}

// Keep replaces the command, and doesn't wait for that. If it is the same, it runs on.
func (s *Supervisor) Keep(wanted wire.Startup) {
	s.mu.Lock()
	defer s.mu.Unlock()
	same := wanted.Command == s.wanted.Command && slices.Equal(wanted.Argv, s.wanted.Argv)
	s.wanted = wanted
	if same {
		return
	}
	s.stop()
	if wanted.Command == "" && len(wanted.Argv) == 0 {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	previous, stopped := s.stopped, make(chan struct{})
	s.stop = stop
	s.stopped = stopped
	go func() {
		defer close(stopped)
		<-previous
		s.supervise(ctx)
	}()
}

func (s *Supervisor) supervise(ctx context.Context) {
	wait := firstWait
	for {
		began := time.Now()
		ending := s.runOnce(ctx)
		if ctx.Err() != nil {
			return
		}
		if time.Since(began) >= steadyRun {
			wait = firstWait
		}
		fmt.Fprintf(s.log, "\nwarren: the startup command %s, and starts again in %s\n", ending, wait)
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
		wait = min(2*wait, maxWait)
	}
}

// runOnce runs the wanted command until it ends or ctx does, and says how it ended.
func (s *Supervisor) runOnce(ctx context.Context) (ending string) {
	s.mu.Lock()
	wanted, replaced := s.wanted, ctx.Err() != nil
	s.mu.Unlock()
	if replaced {
		return "was replaced"
	}
	run := warren.RunConfig{EnvVars: s.env()}.With(wanted.Run)
	f, err := s.commands.StartContained(wire.Exec{
		Command: wanted.Command, Argv: wanted.Argv, Run: run, Background: true, CloseStdin: true, Raw: true,
	})
	if err != nil {
		return fmt.Sprintf("couldn't run (%v)", err)
	}
	defer f.Close()
	defer context.AfterFunc(ctx, func() { f.Terminate(stopWait) })()
	var buffer []byte
	for {
		chunk, err := f.Next(buffer[:0])
		if err != nil {
			return fmt.Sprintf("failed (%v)", err)
		}
		if chunk.Exited {
			return fmt.Sprintf("exited with code %d", chunk.Code)
		}
		buffer = chunk.Data
		_, _ = s.log.Write(chunk.Data)
	}
}
