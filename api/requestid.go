package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"net/http"
	"regexp"
)

const requestIDHeader = "X-Request-Id"

// saneID admits the ids of proxies and tracers, and nothing that needs escaping.
var saneID = regexp.MustCompile(`^[A-Za-z0-9._:-]{1,128}$`)

type requestIDKey struct{}

func requestID(ctx context.Context) string {
	id, _ := ctx.Value(requestIDKey{}).(string)
	return id
}

// identify gives a request its id: in the reply, in its context, and in its own header, which a relay passes on.
func identify(w http.ResponseWriter, r *http.Request) {
	// The requests that an MCP tool makes come with that of its call.
	id := cmp.Or(requestID(r.Context()), r.Header.Get(requestIDHeader))
	if !saneID.MatchString(id) {
		id = rand.Text()
	}
	r.Header.Set(requestIDHeader, id)
	w.Header().Set(requestIDHeader, id)
	// In place, since observe reads the context from this very request.
	*r = *r.WithContext(context.WithValue(r.Context(), requestIDKey{}, id))
}

// keepID leaves a relayed reply with one id. The owner may have sent it too, and a 100 Continue clears this node's.
func keepID(ctx context.Context, w http.ResponseWriter, resp *http.Response) {
	if id := requestID(ctx); id != "" {
		resp.Header.Del(requestIDHeader)
		w.Header().Set(requestIDHeader, id)
	}
}

// withRequestIDs adds the id to each line that is logged under a request's context.
type withRequestIDs struct{ slog.Handler }

func (h withRequestIDs) Handle(ctx context.Context, line slog.Record) error {
	if id := requestID(ctx); id != "" {
		line = line.Clone()
		line.AddAttrs(slog.String("request_id", id))
	}
	return h.Handler.Handle(ctx, line)
}

func (h withRequestIDs) WithAttrs(attrs []slog.Attr) slog.Handler {
	return withRequestIDs{h.Handler.WithAttrs(attrs)}
}

func (h withRequestIDs) WithGroup(name string) slog.Handler {
	return withRequestIDs{h.Handler.WithGroup(name)}
}
