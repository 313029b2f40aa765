package interp

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/interp/internal/quickjs"
)

var errTime = errors.New("time limit")

// openArgsFactor times the output limit bounds the arguments of all the calls in flight.
const openArgsFactor = 8

// bridge hears what the script says during one step, and believes none of it.
type bridge struct {
	ctx      context.Context
	deadline time.Time
	limits   Limits
	tools    toolset
	ledger   *ledger
}

func (b *bridge) Tick() error {
	if time.Until(b.deadline) < 0 {
		return errTime
	}
	return b.ctx.Err()
}

func (b *bridge) Receive(message quickjs.Message, text []byte) string {
	last := &b.ledger.Last
	switch {
	case message == quickjs.Log:
		b.log(text)
	case message == quickjs.Call:
		id, refusal := b.admit(text)
		if refusal != nil {
			return encodeFailure(refusal.Kind, refusal.Message)
		}
		return id
	case last.Error != nil:
	case message == quickjs.Failed:
		last.Error = thrown(text, b.ledger.Evaluations, b.limits)
	case len(text) > b.limits.OutputBytes:
		last.Error = failure(warren.KindOutputLimit, "the result is %d bytes of JSON, over the output limit of %d",
			len(text), b.limits.OutputBytes)
	case !json.Valid(text) || !utf8.Valid(text):
		last.Error = failure(warren.KindOutputLimit, "the result is nested too deeply to be read as JSON")
	default:
		last.Result = string(text)
	}
	return ""
}

func (b *bridge) log(line []byte) {
	last := &b.ledger.Last
	room := max(b.limits.OutputBytes-len(last.Console), 0)
	switch {
	case last.Truncated:
	case len(line) < room:
		last.Console = append(append(last.Console, line...), '\n')
	default:
		last.Truncated = true
		last.Console = append(last.Console, line[:room]...)
		last.Console = fmt.Appendf(last.Console, "\n[the console is cut here, at the output limit of %d bytes]\n", b.limits.OutputBytes)
	}
}

// admit checks a call against the limits, and opens it. It is the only way for a call to reach the host.
func (b *bridge) admit(text []byte) (id string, refusal *warren.ScriptError) {
	last := &b.ledger.Last
	name, args, _ := bytes.Cut(text, []byte(" "))
	t, granted := b.tools[string(name)]
	openBytes := len(args)
	for _, c := range last.Open {
		openBytes += len(c.Args)
	}
	switch {
	case !granted:
		return "", failure(warren.KindNotGranted, "tools.%.128s is not granted", name)
	case last.Calls >= b.limits.Calls:
		return "", failure(warren.KindCallLimit, "%s was not called: an evaluation may make %d calls", name, b.limits.Calls)
	case len(last.Open) >= b.limits.InFlight:
		return "", failure(warren.KindInFlightLimit, "%s was not called: %d calls may be in flight, so await some first",
			name, b.limits.InFlight)
	case len(args) > b.limits.OutputBytes:
		return "", failure(warren.KindOutputLimit, "the arguments of %s are %d bytes of JSON, over the output limit of %d",
			name, len(args), b.limits.OutputBytes)
	case openBytes/openArgsFactor > b.limits.OutputBytes:
		return "", failure(warren.KindInFlightLimit,
			"%s was not called: the calls in flight may have %d bytes of arguments, so await some first",
			name, openArgsFactor*b.limits.OutputBytes)
	case !utf8.Valid(args):
		return "", failure(warren.KindBadArguments, "the arguments of %s are not UTF-8", name)
	}
	if err := t.input.Check(args, b.Tick); err != nil {
		return "", failure(warren.KindBadArguments, "bad arguments for %s: %v", name, err)
	}
	id = b.ledger.issue()
	last.Calls++
	last.Open = append(last.Open, openCall{ID: id, Name: t.Name, Args: string(args)})
	return id, nil
}
