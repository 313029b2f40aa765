package dataplane

import (
	"context"

	"github.com/warren-sandbox/warren/api/internal/reply"
)

// AccessLost returns the cause with which to end the context of a request whose key, link or share has been
// taken back. Its client is told why, and its command is treated as if the client had left.
func AccessLost(why error) error {
	p := reply.Describe(why)
	return accessLost{&failure{status: p.Status, kind: p.Type, message: p.Message}}
}

type accessLost struct{ told *failure }

func (e accessLost) Error() string   { return e.told.Error() }
func (e accessLost) Unwrap() []error { return []error{e.told, context.Canceled} }
