package client

import (
	"context"
	"time"
)

// pulseLasts is how long one answer shows that a guest is alive.
const pulseLasts = 3 * time.Second

// pulse is what the callers of [Client.Alive] share.
type pulse struct {
	// turn holds a value while a caller asks the guest. It guards answered.
	turn     chan struct{}
	answered time.Time
}

func newPulse() *pulse { return &pulse{turn: make(chan struct{}, 1)} }

// Alive returns nil if the guest has answered in the last few seconds, or does now. Callers
// share an answer, so a guest with hundreds of open requests isn't kept busy by their checks.
func (c *Client) Alive(ctx context.Context) error {
	select {
	case c.pulse.turn <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { <-c.pulse.turn }()
	if time.Since(c.pulse.answered) < pulseLasts {
		return nil
	}
	if _, err := c.Hello(ctx); err != nil {
		return err
	}
	c.pulse.answered = time.Now()
	return nil
}

// AwaitSilence asks the guest every so often. It returns nil when ctx ends, or an error once the guest has answered nothing
// within limit. A hung machine keeps its connections open, so a quiet command can't be told from a dead one without asking.
func (c *Client) AwaitSilence(ctx context.Context, every, limit time.Duration) error {
	for answered := time.Now(); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(every):
		}
		try, cancel := context.WithTimeout(ctx, limit)
		err := c.Alive(try)
		cancel()
		if err == nil {
			answered = time.Now()
		} else if ctx.Err() == nil && time.Since(answered) > limit {
			return err
		}
	}
}
