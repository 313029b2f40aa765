package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"connectrpc.com/connect"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/proxy/ingress"
)

// failure is an error as E2B's clients are told of it.
type failure struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	// SandboxID is the one that a request named, if there is no such sandbox.
	SandboxID string `json:"sandboxId,omitempty"`
	// retry lets the SDKs send the request again.
	retry bool
}

func (f *failure) Error() string { return f.Message }

func fail(status int, format string, args ...any) error {
	return &failure{Code: status, Message: fmt.Sprintf(format, args...)}
}

func tooFast(err error) error {
	return &failure{Code: http.StatusTooManyRequests, Message: err.Error(), retry: true}
}

// notFound has the words by which the SDKs know that a sandbox is gone or paused.
const notFound = "The sandbox was not found"

func errNotRunning(why error) error { return fail(http.StatusBadGateway, "%s: %v", notFound, why) }

func errNoSandbox(ref string) error {
	return &failure{Code: http.StatusBadGateway, Message: notFound, SandboxID: fmt.Sprintf("%.140s", ref)}
}

// unsupported refuses a field, and says what to do instead.
func unsupported(field, instead string) error {
	return fail(http.StatusBadRequest, "Warren doesn't support %s: %s", field, instead)
}

// atCapacity adds the words by which schedulers know to wait, if an end of other work would make room.
func atCapacity(err error, what string) error {
	if !errors.Is(err, warren.ErrOverQuota) {
		return err
	}
	return fail(http.StatusTooManyRequests, "you have reached the maximum number of concurrent %s: %v", what, err)
}

// refusals go by the guest's code alone, so that it can't make a client repeat a request, or take it for the node's refusal.
var refusals = map[wire.Code]struct {
	status int
	code   connect.Code
}{
	wire.CodeNotFound:        {http.StatusNotFound, connect.CodeNotFound},
	wire.CodeCommandNotFound: {http.StatusNotFound, connect.CodeNotFound},
	wire.CodeIsDirectory:     {http.StatusBadRequest, connect.CodeInvalidArgument},
	wire.CodeInvalid:         {http.StatusBadRequest, connect.CodeInvalidArgument},
	wire.CodePermission:      {http.StatusForbidden, connect.CodePermissionDenied},
	wire.CodeExists:          {http.StatusConflict, connect.CodeAlreadyExists},
	wire.CodeNoSpace:         {http.StatusInsufficientStorage, connect.CodeResourceExhausted},
	wire.CodeTooManyCommands: {http.StatusConflict, connect.CodeResourceExhausted},
	wire.CodeCommandTimeout:  {http.StatusRequestTimeout, connect.CodeDeadlineExceeded},
	wire.CodeStdinClosed:     {http.StatusConflict, connect.CodeFailedPrecondition},
	wire.CodeUnsupported:     {http.StatusNotImplemented, connect.CodeUnimplemented},
}

func describe(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		return &failure{Code: cmp.Or(refusals[refusal.Code].status, http.StatusInternalServerError), Message: err.Error()}
	}
	if _, ok := errors.AsType[ingress.Unreachable](err); ok {
		return &failure{Code: http.StatusBadGateway, Message: "The sandbox is running but its port is not open: " + err.Error()}
	}
	p := reply.Describe(err)
	if p.Status == http.StatusUnprocessableEntity {
		p.Status = http.StatusBadRequest
	}
	return &failure{Code: p.Status, Message: p.Message, retry: p.Status == http.StatusServiceUnavailable}
}

// refuse writes an error in E2B's shape.
func refuse(w http.ResponseWriter, err error) {
	f := describe(err)
	if !f.retry {
		w.Header().Set("Should-Retry", "false")
	}
	if f.Code == http.StatusRequestEntityTooLarge {
		// It tells the client to stop sending.
		w.Header().Set("Connection", "close")
	}
	_, guests := errors.AsType[*wire.Error](err)
	if r, ok := w.(reply.FaultRecorder); ok && f.Code == http.StatusInternalServerError && !guests {
		r.RecordFault(err)
	}
	reply.JSON(w, f.Code, f)
}

// rpcError gives an error its code. One that says that a running guest is out of reach drops the connection
// instead, which is how the SDKs know to attach again.
func rpcError(ctx context.Context, err error) error {
	if _, coded := errors.AsType[*connect.Error](err); coded || err == nil {
		return err
	}
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		return connect.NewError(cmp.Or(refusals[refusal.Code].code, connect.CodeInternal), err)
	}
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return connect.NewError(connect.CodeDeadlineExceeded, ctx.Err())
	case errors.Is(err, warren.ErrInvalid):
		return connect.NewError(connect.CodeInvalidArgument, err)
	}
	if asleep := callOf(ctx).checkAwake(); asleep != nil {
		return connect.NewError(connect.CodeUnavailable,
			fmt.Errorf("the sandbox was killed or reached its end of life, or is paused: %w", asleep))
	}
	panic(http.ErrAbortHandler)
}
