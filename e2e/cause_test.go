package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAResultNamesWhatEndedTheCommand(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	sb := u.create(client.SandboxSpec{MemBytes: 128 << 20})
	execute := prefix + "/" + sb.ID + "/execute"
	start := func(u *user, id, options string) *socket {
		s := u.socket(sb, fmt.Sprintf(`{"type":"execute","command_id":%q,"command":"sleep 1000","timeout_seconds":0%s}`, id, options))
		s.until("started")
		return s
	}

	t.Run("out of memory", func(t *testing.T) {
		u := u.in(t)
		u.expect("POST", execute, `{"command":"exec tail /dev/zero"}`, 200, `"exit_code":137,"cause":"out_of_memory"`, "ran out of memory")
		u.expect("POST", execute+"/stream/start", `{"command":"tail /dev/zero | cat"}`, 200, `"exit_code":0,"cause":"out_of_memory"`)
		// This one has the same cgroup.
		result, err := u.Run(t.Context(), sb.ID, client.Command{Line: "kill -9 $$"})
		must(t, err)
		testenv.Equal(t, "a later command", result, client.Result{ExitCode: 137})
	})

	t.Run("a timeout with no client", func(t *testing.T) {
		u := u.in(t)
		start(u, "left", `,"idle_timeout_seconds":0.1`).close()
		u.sh(sb, `timeout 100 sh -c 'while grep -qs "^slee[p].1000" /proc/[0-9]*/cmdline; do sleep 0.2; done'`)
		s := u.socket(sb, `{"type":"reconnect","command_id":"left"}`)
		contains(t, s.until("stderr").Data, "timed out", "idle_timeout_seconds")
		testenv.Equal(t, "cause", s.until("exit").Cause, "disconnected")
	})

	t.Run("a crash, also for a client that comes back later", func(t *testing.T) {
		u := u.in(t)
		attached := start(u, "crashed", "")
		u.expect("POST", execute, `{"command":"sleep 1; echo c >/proc/sysrq-trigger"}`, 409, "stopped while the command ran", "Kernel panic")
		for _, s := range []*socket{attached, u.socket(sb, `{"type":"reconnect","command_id":"crashed"}`)} {
			last := s.until("error")
			testenv.Equal(t, "error", last.ErrorType, "CommandLost")
			contains(t, last.Error, "Kernel panic")
		}
		u.expect("POST", execute+"/stream/resume", `{"command_id":"crashed"}`, 409, "CommandError", "Kernel panic")
	})

	t.Run("a stop", func(t *testing.T) {
		var stderr strings.Builder
		p, err := u.Start(t.Context(), sb.ID, client.Command{Argv: []string{"sleep", "1000"}, Stderr: &stderr})
		must(t, err)
		must(t, u.StopSandbox(t.Context(), sb.ID))
		testenv.Equal(t, "cause", p.Cause(), warren.ExitStopped)
		testenv.Equal(t, "stderr", stderr.String(), "warren: the sandbox was stopped while the command ran\n")
	})
}

func TestLongCommandsPastTheBoundAreRefusedAndTheRestRunOn(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	sb := u.create(client.SandboxSpec{MemBytes: 128 << 20})
	var running []*client.Process
	for {
		p, err := u.Start(t.Context(), sb.ID, client.Command{Argv: []string{"sleep", "10000"}})
		if errors.Is(err, warren.ErrNoCapacity) {
			break
		}
		must(t, err)
		running = append(running, p)
		if len(running) > 250 {
			t.Fatal("it took more commands than its memory can hold")
		}
	}
	u.expect("POST", prefix+"/"+sb.ID+"/execute", `{"command":"true"}`, 429, fmt.Sprintf("running %d commands", len(running)), "mem_bytes")
	must(t, running[0].Kill(t.Context()))
	testenv.Equal(t, "cause", running[0].Cause(), warren.ExitKilled)
	testenv.Equal(t, "those that run on", u.sh(sb, "grep -lx sleep /proc/[0-9]*/comm | wc -l"), fmt.Sprint(len(running)-1))
}
