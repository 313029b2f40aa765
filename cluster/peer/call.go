package peer

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/warren-sandbox/warren"
)

// maxCallBytes bounds a request or a reply in JSON. The largest is a file's list of chunks.
const maxCallBytes = 1 << 30

// ErrNoAnswer means that a request was sent, and that nobody knows what came of it.
var ErrNoAnswer = errors.New("didn't answer")

// classes has the error classes by their names on the wire.
var classes = map[string]error{
	"invalid":         warren.ErrInvalid,
	"unsupported":     warren.ErrUnsupported,
	"unauthenticated": warren.ErrUnauthenticated,
	"forbidden":       warren.ErrForbidden,
	"not_found":       warren.ErrNotFound,
	"conflict":        warren.ErrConflict,
	"timeout":         warren.ErrTimeout,
	"no_capacity":     warren.ErrNoCapacity,
	"over_quota":      warren.ErrOverQuota,
	"boot_failed":     warren.ErrBootFailed,
	"unavailable":     warren.ErrUnavailable,
}

// refusal is an error as it passes between nodes.
type refusal struct {
	Class   string `json:"class,omitempty"`
	Field   string `json:"field,omitempty"`
	Message string `json:"message"`
}

// Transport carries HTTP to the node that each request's URL has as its host. See [URL].
func (n *Network) Transport(p Protocol) *http.Transport {
	t := &http.Transport{
		MaxIdleConnsPerHost: 32, IdleConnTimeout: time.Minute, DisableCompression: true,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			host, _, _ := net.SplitHostPort(address)
			node, _ := hex.DecodeString(host)
			return n.Dial(ctx, string(node), p)
		},
	}
	context.AfterFunc(n.ctx, t.CloseIdleConnections)
	return t
}

// URL stands for a node, whose name needn't suit a URL.
func URL(node string) *url.URL {
	return &url.URL{Scheme: "http", Host: hex.EncodeToString([]byte(node))}
}

type callerKey struct{}

// Caller names the node that a request came from.
func Caller(ctx context.Context) string {
	node, _ := ctx.Value(callerKey{}).(string)
	return node
}

// ConnContext is [http.Server]'s, for [Caller].
func ConnContext(ctx context.Context, conn net.Conn) context.Context {
	if c, ok := conn.(*Conn); ok {
		return context.WithValue(ctx, callerKey{}, c.Node)
	}
	return ctx
}

// Server returns one for the connections of a [Network.Listener].
func Server(handler http.Handler) *http.Server {
	return &http.Server{Handler: handler, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute, ConnContext: ConnContext}
}

// Handler answers a call in JSON.
func Handler[In, Out any](answer func(context.Context, In) (Out, error)) http.Handler {
	return StreamHandler(func(ctx context.Context, in In, w io.Writer) error {
		out, err := answer(ctx, in)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(out)
	})
}

// StreamHandler answers a call with bytes. An error after the first of them cuts the reply short.
func StreamHandler[In any](answer func(context.Context, In, io.Writer) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var in In
		// Only once its body is read does a request end when its caller leaves.
		data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxCallBytes))
		if err == nil {
			err = json.Unmarshal(data, &in)
		}
		out := &trackingWriter{Writer: w}
		if err == nil {
			err = answer(r.Context(), in, out)
		}
		if err != nil && out.written {
			panic(http.ErrAbortHandler)
		}
		if err != nil {
			Refuse(w, err)
		}
	})
}

// trackingWriter records whether anything has been written.
type trackingWriter struct {
	io.Writer
	written bool
}

func (w *trackingWriter) Write(p []byte) (int, error) {
	w.written = true
	return w.Writer.Write(p)
}

// Refuse answers a call with an error, which keeps its class.
func Refuse(w http.ResponseWriter, err error) {
	r := refusal{Message: err.Error()}
	class := err
	if e, ok := errors.AsType[*warren.Error](err); ok {
		class = e.Class
		r.Field = e.Field
	}
	for name, known := range classes {
		if errors.Is(class, known) {
			r.Class = name
		}
	}
	w.WriteHeader(http.StatusUnprocessableEntity)
	_ = json.NewEncoder(w).Encode(r)
}

// Post makes a call, and returns its reply for the caller to close. An error that is not the
// other node's own is an [Unreached] or an [ErrNoAnswer].
func Post(ctx context.Context, t http.RoundTripper, node, method string, in any) (io.ReadCloser, error) {
	body, err := json.Marshal(in)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, URL(node).String()+"/"+method, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	resp, err := t.RoundTrip(req)
	if unreached, ok := errors.AsType[Unreached](err); ok {
		return nil, unreached
	}
	if err != nil {
		return nil, noAnswer(node, err)
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotFound {
		return nil, warren.Errorf(warren.ErrUnavailable,
			"node %s is starting, or runs a release that has no call %q; if this lasts, bring every node to one release", node, method)
	}
	var r refusal
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxCallBytes)).Decode(&r); err != nil {
		return nil, noAnswer(node, err)
	}
	if classes[r.Class] == nil {
		return nil, errors.New(r.Message)
	}
	return nil, &warren.Error{Class: classes[r.Class], Field: r.Field, Err: errors.New(r.Message)}
}

func noAnswer(node string, cause error) error {
	return fmt.Errorf("node %s %w: %s", node, ErrNoAnswer, cause.Error())
}

// Call is [Post] with a reply in JSON.
func Call[Out any](ctx context.Context, t http.RoundTripper, node, method string, in any) (out Out, err error) {
	body, err := Post(ctx, t, node, method, in)
	if err != nil {
		return out, err
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, maxCallBytes))
	if err != nil {
		return out, noAnswer(node, err)
	}
	if err := json.Unmarshal(data, &out); err != nil {
		return out, noAnswer(node, err)
	}
	return out, nil
}

// JoinTransport carries the calls of a node that has yet to join. Each takes an address in place of a node's name.
func JoinTransport(pin string, dial DialFunc) http.RoundTripper {
	return &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, host string) (net.Conn, error) {
		host, _, _ = net.SplitHostPort(host)
		address, _ := hex.DecodeString(host)
		ctx, cancel := context.WithTimeout(ctx, connectWait)
		defer cancel()
		conn, err := dialTLS(ctx, dial, string(address), Joining, pin, nil)
		if err != nil {
			return nil, Unreached{"at " + string(address), err}
		}
		return conn, nil
	}}
}
