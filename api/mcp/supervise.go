package mcp

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// patience is how long a tool waits unless told otherwise. Clients commonly give up after a minute.
	patience      = 45 * time.Second
	progressEvery = 10 * time.Second
)

// recovering does what net/http can't, since the SDK serves each message in a goroutine of its own.
func recovering(log *slog.Logger) sdk.Middleware {
	return func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(ctx context.Context, method string, req sdk.Request) (_ sdk.Result, err error) {
			defer func() {
				if p := recover(); p != nil {
					log.ErrorContext(ctx, "an MCP request panicked", "method", method, "panic", p, "stack", string(debug.Stack()))
					err = errors.New("the server met a fault of its own, which is in its log")
				}
			}()
			return next(ctx, method, req)
		}
	}
}

// supervising ends each call with its caller's lifetime, reports that it is alive, and bounds its error.
func supervising(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, req sdk.Request) (sdk.Result, error) {
		call, ok := req.(*sdk.CallToolRequest)
		if !ok {
			return next(ctx, method, req)
		}
		// The SDK panics as it adds defaults to a null.
		if string(call.Params.Arguments) == "null" {
			call.Params.Arguments = nil
		}
		lifetime := ctx.Value(callerKey{}).(Caller).Lifetime
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(lifetime, func() { cancel(context.Cause(lifetime)) })()
		if call.Params.GetProgressToken() != nil {
			go reportProgress(ctx, call)
		}
		answer, err := next(ctx, method, req)
		// An error may quote an argument, or a guest.
		if r, _ := answer.(result); r != nil && r.GetError() != nil {
			r.Content = say(clip(r.GetError().Error(), maxError, "")).Content
		}
		return answer, err
	}
}

// reportProgress keeps clients and proxies from taking a long call for a dead one.
func reportProgress(ctx context.Context, call *sdk.CallToolRequest) {
	for waited := progressEvery; ; waited += progressEvery {
		select {
		case <-ctx.Done():
			return
		case <-time.After(progressEvery):
			_ = call.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{
				ProgressToken: call.Params.GetProgressToken(),
				Progress:      waited.Seconds(),
			})
		}
	}
}
