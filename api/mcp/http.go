package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
)

const maxMessage = 4 << 20

func newHTTPHandler(tools *sdk.Server) *sdk.StreamableHTTPHandler {
	return sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return tools }, &sdk.StreamableHTTPOptions{
		Stateless: true, MaxRequestBodyBytes: maxMessage,
		// It would refuse a proxy on the node's own machine. A page that rebinds its name still has no key.
		DisableLocalhostProtection: true,
	})
}

// Answer serves one message of streamable HTTP, and returns once its call is over. It writes nothing if it returns an error.
func (s *Server) Answer(w http.ResponseWriter, r *http.Request, c Caller) error {
	if err := new(http.CrossOriginProtection).Check(r); err != nil {
		return warren.Errorf(warren.ErrForbidden, "a page of another origin may not use MCP; connect from a program")
	}
	// The SDK's own read has no deadline.
	var message json.RawMessage
	if err := reply.DecodeUpTo(w, r, maxMessage, &message); err != nil {
		return err
	}
	// The SDK would start all of a batch's calls at once, however many.
	if !bytes.HasPrefix(message, []byte("{")) {
		return warren.Invalidf("", "the body must be one JSON-RPC message; send each of a batch in a request of its own")
	}
	r = r.WithContext(context.WithValue(r.Context(), callerKey{}, c))
	r.Body = io.NopCloser(bytes.NewReader(message))
	s.http.ServeHTTP(w, r)
	return nil
}
