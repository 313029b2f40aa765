package forward

import (
	"context"
	"fmt"
	"net/http"
)

// relayHeader tells the owner whether the client's connection had TLS, and how many nodes the request has been through.
const relayHeader = "X-Warren-Relay"

// route is how a request came here.
type route struct {
	secure bool
	hops   int
}

type routeKey struct{}

func routeOf(r *http.Request) route {
	if came, relayed := r.Context().Value(routeKey{}).(route); relayed {
		return came
	}
	return route{secure: r.TLS != nil}
}

// takeRoute moves the route of a request that another node has relayed from its header to its context.
func takeRoute(r *http.Request) {
	var came route
	_, _ = fmt.Sscan(r.Header.Get(relayHeader), &came.secure, &came.hops)
	r.Header.Del(relayHeader)
	// In place, since the metrics read the route's pattern from this very request.
	*r = *r.WithContext(context.WithValue(r.Context(), routeKey{}, came))
}

// Secure reports whether a request's client used TLS, to this node or to the one that relayed it.
func Secure(r *http.Request) bool { return routeOf(r).secure }

// OnBehalfOf returns a context for the requests that a node makes to itself for r. They are [Secure] if r is.
func OnBehalfOf(ctx context.Context, r *http.Request) context.Context {
	return context.WithValue(ctx, routeKey{}, route{secure: Secure(r)})
}
