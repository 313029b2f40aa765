package forward

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/peer"
)

// maxHops bounds the nodes that a request passes through while its sandbox changes owners.
const maxHops = 3

// Owners finds the node that owns a sandbox.
type Owners interface {
	// Reach returns true if that is this node. Otherwise it calls send with the owner's name, perhaps twice.
	Reach(ctx context.Context, id string, toStart bool, send func(node string) error) (here bool, err error)
}

// Relay carries HTTP requests to the nodes that own their sandboxes.
type Relay struct {
	Owners    Owners
	Transport http.RoundTripper
	// OnResponse, unless it is nil, may change the owner's reply before it is copied to w.
	OnResponse func(ctx context.Context, w http.ResponseWriter, resp *http.Response)
	// Closing ends when the node is about to, and with it the WebSockets that pass through.
	Closing context.Context
	Log     *slog.Logger
}

// ToOwner has a request answered by the node that owns a sandbox. toStart says that it needs the sandbox to run.
// If the owner is this node it returns true. Then, or with an error, it has written nothing, and its caller answers.
func (f *Relay) ToOwner(w http.ResponseWriter, r *http.Request, id string, toStart bool) (here bool, err error) {
	return f.Owners.Reach(r.Context(), id, toStart, func(node string) error { return f.ToNode(w, r, node) })
}

// ToNode hands a request to a node, and its answer back. It writes nothing if it returns an error.
func (f *Relay) ToNode(w http.ResponseWriter, r *http.Request, node string) (failure error) {
	if routeOf(r).hops >= maxHops {
		return warren.Errorf(warren.ErrUnavailable, "the sandbox is changing hands; try again")
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	if r.Header.Get("Upgrade") != "" {
		// It would never end by itself, and its client reconnects.
		defer context.AfterFunc(f.Closing, cancel)()
	}
	in := r.WithContext(ctx)
	// It may yet be needed for another node.
	in.Body = io.NopCloser(r.Body)
	proxy := &httputil.ReverseProxy{
		Transport: f.Transport, FlushInterval: -1, ErrorLog: slog.NewLogLogger(f.Log.Handler(), slog.LevelDebug),
		Rewrite: func(p *httputil.ProxyRequest) {
			to, came := peer.URL(node), routeOf(r)
			p.Out.URL.Scheme = to.Scheme
			p.Out.URL.Host = to.Host
			p.Out.URL.RawQuery = r.URL.RawQuery
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values := r.Header[name]; values != nil {
					p.Out.Header[name] = values
				}
			}
			p.Out.Header.Set(relayHeader, fmt.Sprint(came.secure, came.hops+1))
		},
		ModifyResponse: func(resp *http.Response) error {
			if f.OnResponse != nil {
				f.OnResponse(ctx, w, resp)
			}
			// The owner may answer while it still reads.
			_ = http.NewResponseController(w).EnableFullDuplex()
			if resp.StatusCode == http.StatusRequestEntityTooLarge {
				w.Header().Set("Connection", "close")
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
	}
	proxy.ServeHTTP(w, in)
	switch unreached, ok := errors.AsType[peer.Unreached](failure); {
	case failure == nil:
		return nil
	case ok:
		return unreached
	case errors.Is(context.Cause(r.Context()), context.Canceled):
		return context.Cause(r.Context())
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		return warren.Errorf(warren.ErrUnavailable, "node %s, which owns the sandbox, didn't answer: %v", node, failure)
	}
	return fmt.Errorf(
		"node %s, which owns the sandbox, didn't answer, so the request may or may not have had its effect: %s", node, failure.Error())
}
