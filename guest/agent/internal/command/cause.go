package command

import (
	"fmt"
	"time"

	"github.com/warren-sandbox/warren"
)

// setCause records why the command is about to end. The first cause stands. The caller holds the table's lock.
func (c *Command) setCause(cause warren.ExitCause) {
	if !c.exited && c.cause == "" {
		c.cause = cause
	}
}

// explanation puts the cause of the command's end in words. A timeout needs none, as it is reported as an error.
func (c *Command) explanation() string {
	switch c.cause {
	case warren.ExitOutOfMemory:
		return "the sandbox ran out of memory, and a process of this command was killed; use less, or give the sandbox more with mem_bytes"
	case warren.ExitKilled:
		return "the command was killed at a client's request"
	case warren.ExitStopped:
		return "the sandbox was stopped while the command ran"
	case warren.ExitDisconnected:
		if c.spec.KillOnDisconnect {
			return "the command was killed because its client left; see kill_on_disconnect"
		}
		return fmt.Sprintf("the command timed out after %s with no client attached, and was killed; see idle_timeout_seconds",
			c.spec.IdleTimeout)
	}
	return ""
}

// explain adds a last line to stderr, since the SDKs drop the fields that they don't know.
func (c *Command) explain() {
	stream, newline := 1, "\n"
	if c.spec.PTY {
		stream, newline = 0, "\r\n"
	}
	c.table.mu.Lock()
	explanation := c.explanation()
	midLine := c.output[stream].midLine()
	c.table.mu.Unlock()
	if explanation == "" {
		return
	}
	line := "warren: " + explanation + newline
	if midLine {
		line = newline + line
	}
	c.record(stream, []byte(line))
}

// Stopping notes that the sandbox's stop is what ends the commands that run now.
// The function that it returns waits, up to a limit, until their followers have been told.
func (t *Table) Stopping() (awaitFollowers func(limit time.Duration)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.commands {
		c.setCause(warren.ExitStopped)
	}
	return func(limit time.Duration) {
		deadline := time.Now().Add(limit)
		for t.followed() && time.Now().Before(deadline) {
			time.Sleep(5 * time.Millisecond)
		}
	}
}

func (t *Table) followed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.commands {
		if len(c.followers) > 0 {
			return true
		}
	}
	return false
}
