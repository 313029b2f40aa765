package api

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/forward"
	"github.com/warren-sandbox/warren/api/internal/inprocess"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/api/mcp"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/control"
)

const (
	mcpPath = "/mcp"
	// mcpGrace is how long a tool gets once the node is closing. It is less than its request gets, so that the model is told.
	mcpGrace = 5 * time.Second
)

// serveMCP has the tools call this node's own routes with the request's key, which checks and relays them like any client's.
func (s *server) serveMCP(w http.ResponseWriter, r *http.Request, _ control.Caller) error {
	q, err := reply.Query(r, "snapshot...")
	if err != nil {
		return err
	} else if slices.Contains(q["snapshot"], "") {
		return reply.InQuery(warren.Invalidf("snapshot", "snapshot is empty; name one, or leave it out to allow any"))
	}
	// With the request's host and scheme, the URLs that tools return are ones that its client can reach.
	base := forward.OnBehalfOf(context.Background(), r)
	inner, hangUp := inprocess.Connect(context.WithValue(base, requestIDKey{}, requestID(r.Context())), s.handler, s.Log)
	defer hangUp()
	self, err := client.New(client.Config{Endpoint: "http://" + r.Host, APIKey: keyOf(r), HTTPClient: inner})
	if err != nil {
		return err
	}
	lifetime, end := context.WithCancelCause(r.Context())
	defer end(nil)
	defer context.AfterFunc(s.Closing, func() {
		time.AfterFunc(mcpGrace, func() { end(warren.Errorf(warren.ErrUnavailable, "the node is shutting down")) })
	})()
	return s.mcp.Answer(w, r, mcp.Caller{API: self, Snapshots: q["snapshot"], Lifetime: lifetime})
}
