package dataplane

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
)

// Error types that say which kind of operation failed. The SDKs raise
// SandboxOperationError for each, whatever the status.
const (
	commandError = "CommandError"
	readError    = "ReadError"
	writeError   = "WriteError"
)

const (
	typeInvalid     = "InvalidRequest"
	typeUnsupported = "Unsupported"
	typeConnection  = "ConnectionError"
	typeTimeout     = "CommandTimeout"
	// typeCommandLost is for a command that ended with its machine. The SDKs would
	// put words of their own in place of the message of a CommandNotFound.
	typeCommandLost = "CommandLost"
	typeTooMany     = "TooManyCommands"
	typeNotRead     = "StdinNotRead"
)

const maxMessageBytes = 4 << 10

var (
	errGuestSilent = errors.New("the sandbox stopped answering; see its console with `warren logs`, or stop and start it")
	errClosing     = errors.New("the node is restarting")
	errUnshared    = &failure{http.StatusForbidden, "PermissionDenied", "the sandbox is no longer shared with you, or the link was revoked"}
)

// failure is an error as a client sees it, in a response or a stream.
type failure struct {
	status  int
	kind    string
	message string
}

func (f *failure) Error() string { return f.message }

// lost reports whether the guest could not be reached, as opposed to refusing.
func (f *failure) lost() bool { return f.kind == typeConnection }

// explain turns an error from a call made under ctx into what the client is
// told. op is the error type for a refusal that has none of its own.
func explain(ctx context.Context, op string, err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	if stall, ok := errors.AsType[*wire.Stall](err); ok {
		// The request may have had an effect, and the SDKs repeat one that gets a 503.
		return &failure{http.StatusInternalServerError, op, clip(stall.Reason)}
	}
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		return refused(op, refusal)
	}
	if lost, ok := errors.AsType[*client.LostCommandError](err); ok {
		return &failure{http.StatusConflict, typeCommandLost, clip(lost.Error())}
	}
	if ending, ok := errors.AsType[*client.Ending](err); ok && op == commandError {
		message := "the sandbox " + ending.What + " while the command ran" + ending.Reason()
		return &failure{http.StatusConflict, typeCommandLost, clip(message)}
	}
	if errors.Is(err, warren.ErrInvalid) {
		return &failure{http.StatusBadRequest, typeInvalid, clip(err.Error())}
	}
	if cause := context.Cause(ctx); cause != nil {
		if f, ok := errors.AsType[*failure](cause); ok {
			return f
		}
		err = cause
	}
	return &failure{http.StatusBadGateway, typeConnection, clip("lost the connection to the sandbox: " + err.Error())}
}

// refused picks a status and type from the guest's code alone, so that a guest
// can't make a client repeat a request or take it for the node's refusal.
func refused(op string, e *wire.Error) *failure {
	f := &failure{http.StatusBadRequest, op, clip(e.Message)}
	switch e.Code {
	case wire.CodeNotFound:
		if op == readError {
			f.status, f.kind = http.StatusNotFound, "FileNotFound"
		}
	case wire.CodeIsDirectory:
		// Deep Agents looks for these words.
		if !strings.Contains(f.message, "is a directory") {
			f.message += ": is a directory"
		}
	case wire.CodePermission:
		f.status, f.kind = http.StatusForbidden, "PermissionDenied"
	case wire.CodeExists:
		f.status = http.StatusConflict
	case wire.CodeNoSpace:
		f.status = http.StatusInsufficientStorage
	case wire.CodeInvalid:
	case wire.CodeCommandNotFound:
		f.status, f.kind = http.StatusNotFound, "CommandNotFound"
	case wire.CodeCommandExpired:
		f.status, f.kind = http.StatusNotFound, "SessionExpired"
	case wire.CodeCommandTimeout:
		f.kind = typeTimeout
	case wire.CodeTooManyCommands:
		f.status, f.kind = http.StatusTooManyRequests, typeTooMany
	case wire.CodeStdinClosed:
		f.status, f.kind = http.StatusConflict, "StdinUnavailable"
	case wire.CodeUnsupported:
		f.kind = typeUnsupported
	default:
		f.status = http.StatusInternalServerError
	}
	return f
}

// once returns f for a request that may have had an effect already. The Python
// SDK repeats any request that gets a 502.
func (f *failure) once() *failure {
	if !f.lost() {
		return f
	}
	return &failure{http.StatusInternalServerError, commandError, f.message}
}

func (f *failure) write(w http.ResponseWriter) {
	if !f.lost() {
		w.Header().Set("X-Should-Retry", "false")
	}
	kind := f.kind
	if kind == typeCommandLost || kind == typeTooMany {
		// In a response, the SDKs raise an operation's error only for the types that they know.
		kind = commandError
	}
	reply.Typed(w, f.status, kind, f.message)
}

// refuse answers a request that was turned down before the guest saw it.
func refuse(w http.ResponseWriter, err error) {
	if f, ok := errors.AsType[*failure](err); ok {
		f.write(w)
		return
	}
	reply.Error(w, err)
}

func clip(message string) string {
	if len(message) > maxMessageBytes {
		message = message[:maxMessageBytes] + "..."
	}
	return strings.ToValidUTF8(message, "?")
}
