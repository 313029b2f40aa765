package client

import (
	"errors"
	"fmt"
	"time"

	"github.com/warren-sandbox/warren/guest/wire"
)

// Ending is an event that ended all of a sandbox's processes.
type Ending struct {
	At time.Time
	// What completes "the sandbox", as "stopped" does.
	What string
	// Why is empty if a user asked for it.
	Why string
}

func (e *Ending) Error() string { return "the sandbox " + e.What + e.Reason() }

// Reason returns a clause to end a message with, which may be empty.
func (e *Ending) Reason() string {
	if e.Why == "" {
		return ""
	}
	return ": " + e.Why
}

// LostCommandError is the answer for a command that the guest doesn't know, in a sandbox whose processes have once been ended.
type LostCommandError struct {
	ID     string
	Ending Ending
}

func (e *LostCommandError) Error() string {
	return fmt.Sprintf("the sandbox %s at %s, which ended all its commands, and it has had no command %s since%s",
		e.Ending.What, e.Ending.At.UTC().Format(time.RFC3339), e.ID, e.Ending.Reason())
}

// WithEndings returns a client of the same guest whose errors say what became of it. latest
// returns the sandbox's latest ending, or nil. A call that a later one cuts off wraps that [*Ending].
func (c *Client) WithEndings(latest func() *Ending) *Client {
	withEndings := *c
	withEndings.latest = latest
	withEndings.earlier = latest()
	return &withEndings
}

// ending returns what has ended the guest since the client was made, or nil.
func (c *Client) ending() *Ending {
	if c.latest == nil {
		return nil
	}
	if latest := c.latest(); latest != c.earlier {
		return latest
	}
	return nil
}

// explainUnknown replaces a guest's refusal of an id that may be from before its last boot.
func (c *Client) explainUnknown(id string, err error) error {
	refusal, ok := errors.AsType[*wire.Error](err)
	if ok && refusal.Code == wire.CodeCommandNotFound && c.earlier != nil {
		return &LostCommandError{ID: id, Ending: *c.earlier}
	}
	return err
}
