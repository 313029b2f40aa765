package egress

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"

	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

// Answer is a server's whole answer.
type Answer struct {
	Status int
	Header http.Header
	Body   []byte
}

// TargetOf returns where a URL leads.
func TargetOf(u *url.URL) (policy.Target, error) {
	fallback := map[string]string{protocolHTTP: strconv.Itoa(portHTTP), protocolHTTPS: strconv.Itoa(portHTTPS)}[u.Scheme]
	port, err := strconv.ParseUint(cmp.Or(u.Port(), fallback), 10, 16)
	switch {
	case fallback == "" || u.Opaque != "":
		return policy.Target{}, errors.New("it must begin with http:// or https://")
	case err != nil || port == 0:
		return policy.Target{}, errors.New("its port must be from 1 to 65535")
	case u.User != nil:
		return policy.Target{}, errors.New("it can't hold a login")
	}
	if addr, err := netip.ParseAddr(u.Hostname()); err == nil && addr.Zone() == "" {
		return policy.Target{Host: addr.Unmap().String(), Port: uint16(port)}, nil
	}
	name, ok := policy.Name(u.Hostname())
	if !ok {
		return policy.Target{}, errors.New("its host must be an IP address, or a name in ASCII")
	}
	return policy.Target{Host: name, Port: uint16(port)}, nil
}

// Fetch sends a request as a guest's would be sent: judged, given its credentials, and with its
// answer masked. It follows no redirect. A refusal is a [*policy.Refusal]. room is asked
// before each part of the body is kept.
func (l *Session) Fetch(r *http.Request, room func(bytes int) error) (_ Answer, err error) {
	target, err := TargetOf(r.URL)
	if err != nil {
		return Answer{}, err
	}
	unused, _ := net.Pipe()
	c := &connection{Session: l, guest: &stream{Conn: unused}, target: target}
	c.ctx, c.cancel = context.WithCancel(r.Context())
	defer c.cancel()
	w := &collector{Answer: Answer{Header: http.Header{}}, room: room}
	s := &site{connection: c, scheme: r.URL.Scheme, failed: func(cause error) { w.err = cause }}
	if s.scheme == protocolHTTP && target.Port == portHTTP {
		s.proxy, _ = c.proxyFor(target)
	}
	defer func() {
		cause := recover()
		if cause == http.ErrAbortHandler { //nolint:errorlint // It is never wrapped.
			err = cmp.Or(w.err, context.Cause(c.ctx), errors.New("its answer was cut short"))
		} else if cause != nil {
			panic(cause)
		}
	}()
	// Only under a server does the reverse proxy say that an answer was cut short.
	ctx := context.WithValue(c.ctx, http.ServerContextKey, &http.Server{})
	s.forward(&watchedWriter{ResponseWriter: w}, r.WithContext(ctx))
	w.Body = w.body.Bytes()
	return w.Answer, w.err
}

// collector keeps an answer in memory.
type collector struct {
	Answer
	body bytes.Buffer
	room func(int) error
	err  error
}

func (c *collector) Header() http.Header    { return c.Answer.Header }
func (c *collector) WriteHeader(status int) { c.Status = status }

func (c *collector) Write(p []byte) (int, error) {
	c.err = c.room(len(p))
	if c.err != nil {
		return 0, c.err
	}
	return c.body.Write(p)
}
