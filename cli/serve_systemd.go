package cli

import (
	"context"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/warren-sandbox/warren/node/vmm"
)

// The values of --pause-on-exit.
const (
	pauseAtShutdown = "shutdown"
	pauseAlways     = "always"
	pauseNever      = "never"
)

// supervisor is systemd, if that started the node. Otherwise its methods do nothing.
type supervisor struct {
	log   *slog.Logger
	probe atomic.Pointer[func()]
}

func (s *supervisor) notify(lines ...string) {
	if _, err := daemon.SdNotify(false, strings.Join(lines, "\n")); err != nil {
		s.log.Warn("notify systemd", "error", err)
	}
}

// started ends `systemctl start`. A node that waits for its peers counts as started, or hosts
// that boot in turn would each wait for the next.
func (s *supervisor) started(status string) { s.notify(daemon.SdNotifyReady, "STATUS="+status) }

func (s *supervisor) stopping(pausing bool) {
	status := "leaving the sandboxes running"
	if pausing {
		status = "pausing the sandboxes"
	}
	s.notify(daemon.SdNotifyStopping, "STATUS="+status)
}

// feedWatchdog goes on for as long as each probe returns.
func (s *supervisor) feedWatchdog(ctx context.Context) {
	limit, _ := daemon.SdWatchdogEnabled(false)
	for limit > 0 && vmm.Sleep(ctx, limit/4) == nil {
		if probe := s.probe.Load(); probe != nil {
			(*probe)()
		}
		s.notify(daemon.SdNotifyWatchdog)
	}
}

func (s *supervisor) hostIsShuttingDown() bool {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	// Its exit code is 1 for every state but one.
	state, err := exec.CommandContext(ctx, "systemctl", "is-system-running").Output()
	if len(state) == 0 {
		s.log.Warn("ask systemd whether the host is shutting down", "error", err)
	}
	return strings.TrimSpace(string(state)) == "stopping"
}
