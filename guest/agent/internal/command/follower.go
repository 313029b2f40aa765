package command

import (
	"errors"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
)

// Follower reads a command's output. While it lags, the command waits.
type Follower struct {
	*Command
	at [2]int64
	// turn is the stream to look at first, so that neither starves the other.
	turn int
}

// Chunk is a piece of output, or the command's exit.
type Chunk struct {
	// Stream is 0 for stdout and 1 for stderr.
	Stream int
	Offset int64
	Data   []byte
	Exited bool
	Code   int
	Signal int
	Cause  warren.ExitCause
}

func (c *Command) follow(stdout, stderr int64) *Follower {
	f := &Follower{Command: c}
	for stream, offset := range []int64{stdout, stderr} {
		f.at[stream] = c.output[stream].resume(offset, !c.spec.Raw)
	}
	c.followers[f] = true
	stop(c.idle)
	return f
}

// Next waits for a chunk, and appends its data to prefix. For a command that
// ran out of time, an error takes the place of the exit.
func (f *Follower) Next(prefix []byte) (Chunk, error) {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	for f.followers[f] {
		for _, stream := range []int{f.turn, 1 - f.turn} {
			offset := f.at[stream]
			if offset == f.output[stream].end {
				continue
			}
			data := f.output[stream].read(prefix, offset, wire.MaxOutput, !f.spec.Raw)
			f.at[stream] += int64(len(data) - len(prefix))
			f.turn = 1 - stream
			f.changed.Broadcast()
			return Chunk{Stream: stream, Offset: offset, Data: data}, nil
		}
		if f.ended && f.cause == warren.ExitTimeout {
			return Chunk{}, wire.Errorf(wire.CodeCommandTimeout, "the command timed out after %s and was killed", f.spec.Timeout)
		}
		if f.ended {
			return Chunk{Exited: true, Code: f.code, Signal: f.signal, Cause: f.cause}, nil
		}
		f.changed.Wait()
	}
	return Chunk{}, errors.New("the host has left")
}

// Close stops following. It is safe to repeat.
func (f *Follower) Close() {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	if !f.followers[f] {
		return
	}
	delete(f.followers, f)
	f.changed.Broadcast()
	c := f.Command
	switch {
	case len(c.followers) > 0:
	case c.exited:
		c.expireIfOverdue()
	case c.spec.KillOnDisconnect:
		c.kill(warren.ExitDisconnected)
	case c.spec.IdleTimeout > 0:
		c.idle = c.after(c.spec.IdleTimeout, func() {
			if len(c.followers) == 0 {
				c.kill(warren.ExitDisconnected)
			}
		})
	}
}
