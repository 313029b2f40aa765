package e2b

import (
	"cmp"
	"context"
	"io"
	"math"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/warren-sandbox/warren/api/internal/transfer"
)

const (
	// maxMessageBytes bounds a request, or one message of its stream.
	maxMessageBytes = 16 << 20
	usualKeepalive  = 50 * time.Second
)

// strictJSON refuses the fields that it doesn't know, which Connect's own codec drops. It is its own name.
type strictJSON string

func (c strictJSON) Name() string                { return string(c) }
func (strictJSON) Marshal(v any) ([]byte, error) { return protojson.Marshal(v.(proto.Message)) }
func (strictJSON) Unmarshal(data []byte, v any) error {
	return protojson.Unmarshal(data, v.(proto.Message))
}

var rpcOptions = connect.WithHandlerOptions(
	connect.WithCodec(strictJSON("json")), connect.WithCodec(strictJSON("json; charset=utf-8")),
	connect.WithReadMaxBytes(maxMessageBytes),
	// Most messages are a few bytes of output, and some SDKs take no compressed stream.
	connect.WithCompressMinBytes(math.MaxInt),
)

// call is a visit that came as an RPC.
type call struct {
	visit
	// keepalive is how long a stream may be quiet.
	keepalive time.Duration
}

type callKey struct{}

func callOf(ctx context.Context) call { return ctx.Value(callKey{}).(call) }

// rpc serves a method as the user that the request names.
func rpc(h http.Handler) guestHandler {
	return func(w http.ResponseWriter, r *http.Request, v visit) error {
		c := call{visit: v, keepalive: usualKeepalive}
		if r.Header.Get("Authorization") != "" {
			user, _, ok := r.BasicAuth()
			if !ok {
				return fail(http.StatusUnauthorized, "Authorization must be Basic, with the name of a user of the sandbox")
			}
			c.Run.User = cmp.Or(user, c.Run.User)
		}
		if seconds, err := strconv.ParseUint(r.Header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && seconds > 0 {
			c.keepalive = time.Duration(seconds) * time.Second
		}
		paced := r.WithContext(context.WithValue(r.Context(), callKey{}, c))
		paced.Body = io.NopCloser(transfer.NewBody(w, r, stall))
		h.ServeHTTP(transfer.NewWriter(w, stall), paced)
		return nil
	}
}

func unary[Req, Res any](do func(context.Context, call, *Req) (*Res, error)) guestHandler {
	return rpc(connect.NewUnaryHandlerSimple("/warren.envd/Unary", func(ctx context.Context, req *Req) (*Res, error) {
		res, err := do(ctx, callOf(ctx), req)
		return res, rpcError(ctx, err)
	}, rpcOptions))
}

// streaming ends its streams when the node is about to, since they may never end by themselves.
func streaming[Req, Res any](closing context.Context, do func(context.Context, call, *Req, *connect.ServerStream[Res]) error) guestHandler {
	return rpc(connect.NewServerStreamHandlerSimple("/warren.envd/Stream",
		func(ctx context.Context, req *Req, out *connect.ServerStream[Res]) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(closing, cancel)()
			return rpcError(ctx, do(ctx, callOf(ctx), req, out))
		}, rpcOptions))
}

// relay sends what next returns until that is [io.EOF], and keepalive whenever it is quiet. The end of ctx must unblock next.
func relay[Res any](ctx context.Context, out *connect.ServerStream[Res], keepalive *Res, next func() (*Res, error)) error {
	type arrival struct {
		message *Res
		err     error
	}
	arrivals := make(chan arrival)
	go func() {
		for more := true; more; {
			message, err := next()
			select {
			case arrivals <- arrival{message, err}:
				more = err == nil
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		got := arrival{message: keepalive}
		select {
		case got = <-arrivals:
		case <-time.After(callOf(ctx).keepalive):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if got.err == io.EOF { //nolint:errorlint // One that wraps EOF is a connection that broke.
			return nil
		}
		if got.err != nil {
			return got.err
		}
		if err := out.Send(got.message); err != nil {
			return err
		}
	}
}
