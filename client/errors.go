package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/warren-sandbox/warren"
)

// maxRefusal bounds the body of an error reply.
const maxRefusal = 64 << 10

// transportError describes a request that got no whole reply. It is an
// ErrUnavailable only if repeating the request is safe: it changes nothing, or
// it never left.
func (c *Client) transportError(ctx context.Context, err error, readOnly bool) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if u, ok := errors.AsType[*url.Error](err); ok {
		err = u.Err
	}
	if neverLeft(err) {
		return warren.Errorf(warren.ErrUnavailable, "can't reach %s: %w", c.endpoint, err)
	}
	if readOnly {
		return warren.Errorf(warren.ErrUnavailable, "request to %s: %w", c.endpoint, err)
	}
	return fmt.Errorf("request to %s: %w", c.endpoint, err)
}

// neverLeft reports a request that failed before it had a connection.
func neverLeft(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// refusal turns an error reply back into the error that the server had.
func (c *Client) refusal(resp *http.Response) error {
	var body struct {
		Detail json.RawMessage `json:"detail"`
	}
	// A body that isn't Warren's leaves Detail empty, and the status speaks alone.
	_ = json.NewDecoder(io.LimitReader(resp.Body, maxRefusal)).Decode(&body)

	var typed struct {
		Type    string `json:"error"`
		Message string `json:"message"`
	}
	var fields []struct {
		Loc []any  `json:"loc"`
		Msg string `json:"msg"`
	}
	// The detail is a list of fields, an object with a type, or a plain message.
	if err := json.Unmarshal(body.Detail, &fields); err == nil && len(fields) > 0 {
		var field []string
		for _, part := range fields[0].Loc[min(1, len(fields[0].Loc)):] {
			field = append(field, fmt.Sprint(part))
		}
		return warren.Invalidf(strings.Join(field, "."), "%s", fields[0].Msg)
	}
	err := json.Unmarshal(body.Detail, &typed)
	if err != nil || typed.Message == "" {
		err = json.Unmarshal(body.Detail, &typed.Message)
	}
	switch {
	case err == nil && typed.Message != "":
	case resp.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		size := strings.TrimPrefix(resp.Header.Get("Content-Range"), "bytes */")
		return warren.Invalidf("offset", "there is nothing at offset %d, since the file has %.20s bytes", c.offset, size)
	case resp.Header.Get("Location") != "":
		typed.Message = fmt.Sprintf("%s redirects to %s; use the node's own URL as the endpoint", c.endpoint, resp.Header.Get("Location"))
	default:
		typed.Message = fmt.Sprintf("%s answered %s, and not as Warren does; check the endpoint", c.endpoint, resp.Status)
	}
	if id := resp.Header.Get("X-Request-Id"); id != "" && typed.Type == "InternalError" {
		// The node has logged it under that id.
		typed.Message += " (request " + id + ")"
	}
	return classified(typed.Type, resp.StatusCode, typed.Message)
}

// classified gives a message the class of its error type, or else of its
// status. An internal fault of the server has none.
func classified(errorType string, status int, message string) error {
	class := classOfType(errorType)
	if class == nil {
		class = classOfStatus(status)
	}
	if class == nil {
		return errors.New(message)
	}
	return &warren.Error{Class: class, Err: errors.New(message)}
}

func classOfType(errorType string) error {
	switch errorType {
	case "InvalidRequest":
		return warren.ErrInvalid
	case "Unsupported":
		return warren.ErrUnsupported
	case "Unauthorized":
		return warren.ErrUnauthenticated
	case "PermissionDenied", "Forbidden":
		return warren.ErrForbidden
	case "FileNotFound", "CommandNotFound", "SessionExpired":
		return warren.ErrNotFound
	case "CommandTimeout":
		return warren.ErrTimeout
	case "QuotaExceeded":
		return warren.ErrOverQuota
	case "Unschedulable":
		return warren.ErrNoCapacity
	case "ServerShuttingDown", "ServiceUnavailable", "RateLimited":
		return warren.ErrUnavailable
	}
	return nil
}

func classOfStatus(status int) error {
	switch status {
	case http.StatusBadRequest:
		return warren.ErrInvalid
	case http.StatusRequestEntityTooLarge:
		return warren.ErrTooLarge
	case http.StatusUnauthorized:
		return warren.ErrUnauthenticated
	case http.StatusForbidden:
		return warren.ErrForbidden
	case http.StatusNotFound:
		return warren.ErrNotFound
	case http.StatusRequestTimeout, http.StatusGatewayTimeout:
		return warren.ErrTimeout
	case http.StatusConflict:
		return warren.ErrConflict
	case http.StatusUnprocessableEntity:
		return warren.ErrBootFailed
	case http.StatusTooManyRequests, http.StatusInsufficientStorage:
		return warren.ErrNoCapacity
	case http.StatusNotImplemented, http.StatusMethodNotAllowed:
		return warren.ErrUnsupported
	case http.StatusBadGateway, http.StatusServiceUnavailable:
		return warren.ErrUnavailable
	}
	return nil
}
