package script

import (
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/interp"
)

// The most that a node allows.
const (
	maxMemory   = 256 << 20
	maxSeconds  = 60
	maxCalls    = 100_000
	maxInFlight = 256
	maxOutput   = 8 << 20
	maxTools    = 256
	// maxInterpreters is for each user.
	maxInterpreters = 1024
)

func limitsOf(l warren.InterpreterLimits) interp.Limits {
	return interp.Limits{
		MemoryBytes: l.MemBytes,
		Time:        time.Duration(l.RunningSeconds * float64(time.Second)),
		Calls:       l.Calls,
		InFlight:    l.CallsInFlight,
		OutputBytes: l.OutputBytes,
	}
}

// resolveLimits fills in the defaults, so that an interpreter keeps its limits if those change.
func resolveLimits(l warren.InterpreterLimits) (warren.InterpreterLimits, error) {
	for _, bound := range []struct {
		field              string
		value, least, most float64
		unit               string
	}{
		{"mem_bytes", float64(l.MemBytes), 4 << 20, maxMemory, " (" + bytesize.Size(maxMemory).String() + ")"},
		{"running_seconds", l.RunningSeconds, 0.01, maxSeconds, ""},
		{"calls", float64(l.Calls), 1, maxCalls, ""},
		{"calls_in_flight", float64(l.CallsInFlight), 1, maxInFlight, ""},
		{"output_bytes", float64(l.OutputBytes), 64, maxOutput, " (" + bytesize.Size(maxOutput).String() + ")"},
	} {
		if bound.value != 0 && (bound.value < bound.least || bound.value > bound.most) {
			return l, warren.Invalidf("limits."+bound.field, "%s must be from %.10g to %.10g%s", bound.field, bound.least, bound.most, bound.unit)
		}
	}
	r, err := limitsOf(l).Resolve()
	resolved := warren.InterpreterLimits{
		MemBytes:       r.MemoryBytes,
		RunningSeconds: r.Time.Seconds(),
		Calls:          r.Calls,
		CallsInFlight:  r.InFlight,
		OutputBytes:    r.OutputBytes,
	}
	return resolved, err
}
