package egress

import (
	"context"

	"golang.org/x/time/rate"
)

// pace bounds one direction of all of a guest's connections. A nil one bounds nothing.
type pace struct {
	ctx     context.Context
	limiter *rate.Limiter
}

func newPace(ctx context.Context, bytesPerSecond int64) *pace {
	if bytesPerSecond == 0 {
		return nil
	}
	// With a tenth of a second at a time, connections take short turns.
	return &pace{ctx, rate.NewLimiter(rate.Limit(bytesPerSecond), int(bytesPerSecond/10)+1)}
}

// first returns as much of data as can be paid for at once.
func (p *pace) first(data []byte) []byte {
	if p == nil {
		return data
	}
	return data[:min(len(data), p.limiter.Burst())]
}

// pay waits for that many bytes' turn, or for the session's end, which also ends the connection.
func (p *pace) pay(bytes int) {
	if p != nil && bytes > 0 {
		_ = p.limiter.WaitN(p.ctx, bytes)
	}
}
