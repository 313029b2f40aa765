package ingress

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"
	"time"
)

const (
	maxHeaderBytes = 256 << 10
	// keptFor is short, since an open connection keeps its sandbox awake, and some servers serve one at a time.
	keptFor = 100 * time.Millisecond
	maxKept = 32
)

type tripKey struct{}

// trip is where a request goes, and ends with it.
type trip struct {
	context.Context
	*visit
}

func (t trip) dial(gate Gate) (net.Conn, error) {
	if t.pass.Dial != nil {
		return t.pass.Dial(t)
	}
	return gate.DialService(t, t.site)
}

func newTransport(gate Gate, keep bool) *http.Transport {
	return &http.Transport{
		DisableKeepAlives: !keep, IdleConnTimeout: keptFor, MaxIdleConnsPerHost: maxKept,
		DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			t := ctx.Value(tripKey{}).(trip)
			// The library sends a request again if its kept connection ends, and that must not undo a stop.
			if keep && !t.pass.Running() {
				return nil, errors.New("its sandbox has stopped")
			}
			conn, err := t.dial(gate)
			if err == nil && !keep {
				// The library leaves some open, as after a guest's 101 for another protocol.
				context.AfterFunc(t, func() { _ = conn.Close() })
			}
			return conn, err
		},
	}
}

// reuses reports whether a request may take a kept connection. A server can close one at any
// moment, so it must be a request that is then simply sent again.
func (v *visit) reuses(r *http.Request) bool {
	return v.pass.Machine != "" && r.Method == http.MethodGet && r.ContentLength == 0 && r.Header.Get("Upgrade") == ""
}

// pool names the connections that a request may share: those to one port of one machine. It changes
// every second, so that steady requests can't keep a server to one connection.
func (v *visit) pool() string {
	return v.site.label() + "." + v.pass.Machine + "-" + strconv.FormatInt(time.Now().Unix(), 10)
}
