package reconcile

import (
	"context"

	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/sandbox"
)

// startupOf describes the command that a sandbox's agent is to keep running, which may be none.
func (w *worker) startupOf(sb sandbox.Record) *wire.Startup {
	startup := &wire.Startup{Command: sb.StartupCommand.Line, Argv: sb.StartupCommand.Argv}
	// Containers that start with the machine need the rules' variables too.
	if !sb.StartupCommand.IsZero() || sb.ProxyConfig != nil {
		snapshot, _ := w.cfg.Catalog.Snapshot(sb.SnapshotID)
		startup.Run = w.cfg.RunConfig(sb, snapshot)
	}
	return startup
}

// ignoresStartup reports whether the sandbox has a startup command, and its memory an agent that doesn't know those.
func (w *worker) ignoresStartup(ctx context.Context, sb sandbox.Record) bool {
	if sb.StartupCommand.IsZero() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	hello, err := w.agent.Hello(ctx)
	return err == nil && hello.Capabilities&wire.CapStartup == 0
}

// warnOfStartup tells the user of a sandbox whose agent ignores its startup command.
func (w *worker) warnOfStartup(sb sandbox.Record) error {
	const why = "its startup_command isn't running, because its memory has the agent of an earlier release; " +
		"shut the sandbox down and start it to get a new one"
	w.note(why)
	return w.report(sb, sandbox.Warned{Message: why})
}
