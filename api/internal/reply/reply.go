// Package reply owns the API's JSON: it reads requests strictly, and turns each
// error class into the status and body that LangSmith's clients expect.
//
// It is implementation, and no part of Warren's Go API.
package reply

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/warren-sandbox/warren"
)

// statusClientGone is recorded for a request whose client left before the reply.
const statusClientGone = 499

// JSON writes v as the whole reply.
func JSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	var body bytes.Buffer
	enc := json.NewEncoder(&body)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(v) // Every reply's type can be encoded.
	// With its length, a client has the whole reply before the handler returns.
	w.Header().Set("Content-Length", strconv.Itoa(body.Len()))
	w.WriteHeader(status)
	_, _ = w.Write(body.Bytes())
}

// RateLimited is the type of the one 429 that is worth repeating.
const RateLimited = "RateLimited"

// Typed writes an error whose type the clients know by name.
func Typed(w http.ResponseWriter, status int, errorType, message string) {
	if status != http.StatusServiceUnavailable && errorType != RateLimited {
		// The generated clients would repeat a 408, a 409 or any 5xx.
		w.Header().Set("X-Should-Retry", "false")
	}
	JSON(w, status, map[string]any{"detail": map[string]string{"error": errorType, "message": message}})
}

// A FaultRecorder is a response writer that wants the cause of each 500, to log it.
type FaultRecorder interface{ RecordFault(error) }

// Problem is an error as a client is told of it.
type Problem struct {
	Status  int    `json:"status"`
	Type    string `json:"error"`
	Message string `json:"message"`
}

const typeInvalid = "InvalidRequest"

// Describe gives err the status of its class. The outermost class counts, and an
// error with none is a 500. [warren.ErrUnsupported] is a 422 if it names a field,
// and otherwise a 501.
func Describe(err error) Problem {
	class, field := err, ""
	if e, ok := errors.AsType[*warren.Error](err); ok {
		class, field = e.Class, e.Field
	}
	is := func(target error) bool { return errors.Is(class, target) }
	typed := func(status int, errorType string) Problem { return Problem{status, errorType, err.Error()} }
	switch {
	case is(warren.ErrTooLarge):
		return typed(http.StatusRequestEntityTooLarge, "RequestTooLarge")
	case is(warren.ErrInvalid), is(warren.ErrUnsupported) && field != "":
		return typed(http.StatusUnprocessableEntity, typeInvalid)
	case is(warren.ErrUnsupported):
		return typed(http.StatusNotImplemented, "Unsupported")
	case is(warren.ErrUnauthenticated):
		return typed(http.StatusUnauthorized, "Unauthorized")
	case is(warren.ErrForbidden):
		return typed(http.StatusForbidden, "Forbidden")
	case is(warren.ErrNotFound):
		return typed(http.StatusNotFound, "NotFound")
	case is(warren.ErrConflict):
		return typed(http.StatusConflict, "Conflict")
	case is(warren.ErrTimeout), is(context.DeadlineExceeded):
		return typed(http.StatusRequestTimeout, "Timeout")
	case is(warren.ErrBootFailed):
		return typed(http.StatusUnprocessableEntity, "BootFailed")
	case is(warren.ErrOverQuota):
		return typed(http.StatusTooManyRequests, "QuotaExceeded")
	case is(warren.ErrNoCapacity):
		return typed(http.StatusServiceUnavailable, "Unschedulable")
	case is(warren.ErrUnavailable):
		return typed(http.StatusServiceUnavailable, "ServiceUnavailable")
	case is(context.Canceled):
		return typed(statusClientGone, "Canceled")
	}
	return typed(http.StatusInternalServerError, "InternalError")
}

// Error writes err as [Describe] has it.
func Error(w http.ResponseWriter, err error) {
	p := Describe(err)
	if p.Type == typeInvalid {
		valueError(w, err)
		return
	}
	if p.Status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	if p.Status == http.StatusRequestEntityTooLarge {
		// It tells the client to stop sending.
		w.Header().Set("Connection", "close")
	}
	if r, ok := w.(FaultRecorder); ok && p.Status == http.StatusInternalServerError {
		r.RecordFault(err)
	}
	Typed(w, p.Status, p.Type, p.Message)
}

func valueError(w http.ResponseWriter, err error) {
	loc := []string{"body"}
	if _, ok := errors.AsType[queryError](err); ok {
		loc[0] = "query"
	}
	if e, ok := errors.AsType[*warren.Error](err); ok && e.Field != "" {
		loc = append(loc, strings.Split(e.Field, ".")...)
	}
	JSON(w, http.StatusUnprocessableEntity, map[string]any{
		"detail": []map[string]any{{"loc": loc, "msg": err.Error(), "type": "value_error"}},
	})
}
