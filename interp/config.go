package interp

import (
	"cmp"
	"context"
	"time"

	"github.com/warren-sandbox/warren"
)

// Config is what the host gives an interpreter. None of it is in a saved state.
type Config struct {
	Tools  []Tool
	Limits Limits
	// Setup is JavaScript that runs when the interpreter is new, to define helpers. It can't call tools.
	Setup string
	// Key authenticates saved states. Saving and restoring need one of at least 16 bytes.
	Key []byte
	// Record, if it is set, gets the state each time that the script stops running, and so before
	// any Go tool is called. If it returns only once that is durable, and the last state is the one
	// restored, no call is made twice. It must not use the interpreter.
	Record func(ctx context.Context, state []byte) error
}

// Limits bound a script. A zero is the default.
type Limits struct {
	// MemoryBytes is 64 MiB by default, and from 2 MiB to 1 GiB. The engine takes 1.4 MiB of it.
	MemoryBytes int64
	// Time is how long one evaluation may run, not counting its waits. It is 5 s by default.
	Time time.Duration
	// Calls is how many one evaluation may make. It is 256 by default.
	Calls int
	// InFlight is how many may be unanswered at once. It is 32 by default.
	InFlight int
	// OutputBytes bounds the result, the console, and each call's arguments. It is 1 MiB by default.
	OutputBytes int
}

// Resolve returns the limits with their defaults, or an error if one is out of range.
func (l Limits) Resolve() (Limits, error) {
	l.MemoryBytes = cmp.Or(l.MemoryBytes, 64<<20)
	l.Time = cmp.Or(l.Time, 5*time.Second)
	l.Calls = cmp.Or(l.Calls, 256)
	l.InFlight = cmp.Or(l.InFlight, 32)
	l.OutputBytes = cmp.Or(l.OutputBytes, 1<<20)
	switch {
	case l.MemoryBytes < 2<<20 || l.MemoryBytes > 1<<30:
		return l, warren.Invalidf("limits", "the memory limit is %d bytes, and must be from 2 MiB to 1 GiB", l.MemoryBytes)
	case l.Time < 0 || l.Calls < 0 || l.InFlight < 0 || l.OutputBytes < 0:
		return l, warren.Invalidf("limits", "a limit can't be negative")
	}
	return l, nil
}
