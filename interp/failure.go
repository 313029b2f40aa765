package interp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/interp/internal/quickjs"
)

func failure(kind warren.ErrorKind, format string, args ...any) *warren.ScriptError {
	return &warren.ScriptError{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

func encodeFailure(kind warren.ErrorKind, message string) string {
	text, _ := json.Marshal(quickjs.Failure{Kind: string(kind), Message: message})
	return string(text)
}

// stopped explains why a machine can't go on.
func stopped(err error, limits Limits) *warren.ScriptError {
	switch {
	case errors.Is(err, errTime):
		return failure(warren.KindTimeLimit, "the script ran for longer than the time limit of %s", limits.Time)
	case errors.Is(err, quickjs.ErrMemory):
		return failure(warren.KindMemoryLimit, "the script needed more than the memory limit of %s", bytesize.Size(limits.MemoryBytes))
	case errors.Is(err, quickjs.ErrStack):
		return failure(warren.KindStackLimit, "the script recursed past the stack limit of %s", bytesize.Size(quickjs.StackLimit))
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return failure(warren.KindCancelled, "the evaluation was cancelled")
	}
	cause, _, _ := strings.Cut(err.Error(), "\n")
	return failure(warren.KindCrashed, "the engine stopped: %s", cause)
}

// callKinds are those that a script may say its error has.
var callKinds = []warren.ErrorKind{
	warren.KindNotGranted, warren.KindBadArguments, warren.KindCallLimit, warren.KindInFlightLimit,
	warren.KindOutputLimit, warren.KindToolFailed, warren.KindDenied, warren.KindOutcomeUnknown,
}

var frame = regexp.MustCompile(`\b(eval-\d+):(\d+):(\d+)`)

func sourceName(evaluation int) string { return "eval-" + strconv.Itoa(evaluation) }

// thrown reads what the prelude says of an exception.
func thrown(text []byte, evaluation int, limits Limits) *warren.ScriptError {
	var f quickjs.Failure
	if err := json.Unmarshal(text, &f); err != nil {
		return failure(warren.KindException, "it threw a value that can't be shown")
	}
	e := &warren.ScriptError{Kind: warren.KindException, Name: clip(f.Name, 128), Message: clip(f.Message, 8<<10)}
	switch {
	case slices.Contains(callKinds, warren.ErrorKind(f.Kind)):
		e.Kind = warren.ErrorKind(f.Kind)
	case f.Name == "RangeError" && f.Message == "Maximum call stack size exceeded", f.Message == "stack overflow":
		e = stopped(quickjs.ErrStack, limits)
	case f.Name == "InternalError" && strings.HasPrefix(f.Message, "out of memory"):
		e = stopped(quickjs.ErrMemory, limits)
	case f.Kind == string(warren.KindSyntax):
		e.Kind = warren.KindSyntax
	}
	for line := range strings.Lines(clip(f.Stack, 8<<10)) {
		// The other frames are the host's.
		place := frame.FindStringSubmatch(line)
		if place == nil {
			continue
		}
		e.Stack += line
		if e.Line == 0 && place[1] == sourceName(evaluation) {
			e.Line, _ = strconv.Atoi(place[2])
			e.Column, _ = strconv.Atoi(place[3])
		}
	}
	return e
}

func clip(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size], "") + "…"
}
