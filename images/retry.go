package images

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren"
)

const (
	// A request is tried up to maxTries times. The wait between two doubles from firstWait, unless the server names one.
	maxTries  = 7
	firstWait = 250 * time.Millisecond
	// A host that can't be reached at all has more often been mistyped, so it gets fewer.
	unreachableTries = 3
	// patience bounds the time from a request's first try to its last.
	patience = 3 * time.Minute
)

var busyStatuses = []int{
	http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
	http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
}

// serverFailure is the fault of a registry, or of a server that it redirects to. It wraps
// no cause, since containerd would repeat some of those at once.
type serverFailure struct {
	message string
	// fromStorage says that a server which the registry redirected to has refused. A new redirect may be accepted.
	fromStorage bool
}

func (f *serverFailure) Error() string { return f.message }

// outcome remembers why a registry has failed one piece of work. containerd would go on to other
// requests, and might report the answer to one of those, or a mirror's, in its place.
type outcome struct{ failure atomic.Pointer[error] }

type outcomeKey struct{}

// withOutcome returns a context for one piece of work's requests.
func withOutcome(ctx context.Context) (context.Context, *outcome) {
	o := &outcome{}
	return context.WithValue(ctx, outcomeKey{}, o), o
}

// explain returns the cause of the work's error.
func (o *outcome) explain(err error) error {
	if failure := o.failure.Load(); err != nil && failure != nil {
		return *failure
	}
	return err
}

// retrying repeats a request that finds its server busy, or whose connection breaks.
type retrying struct{ next http.RoundTripper }

func (t retrying) RoundTrip(r *http.Request) (*http.Response, error) {
	o, ok := r.Context().Value(outcomeKey{}).(*outcome)
	if !ok {
		return t.repeat(r)
	}
	if failure := o.failure.Load(); failure != nil {
		return nil, *failure
	}
	resp, err := t.repeat(r)
	if err != nil {
		o.failure.Store(&err)
	}
	return resp, err
}

func (t retrying) repeat(r *http.Request) (*http.Response, error) {
	deadline := time.Now().Add(patience)
	for try := 1; ; try++ {
		resp, err := t.next.RoundTrip(r)
		if err != nil && (r.Context().Err() != nil || isLasting(err) || isUnreachable(err) && try >= unreachableTries) {
			return nil, err
		}
		if err == nil && !slices.Contains(busyStatuses, resp.StatusCode) {
			return checkStorage(r, resp)
		}
		wait, cause := backoff(try), fmt.Sprint("failed with ", err)
		if err == nil {
			_ = resp.Body.Close()
			wait, cause = max(wait, retryAfter(resp)), fmt.Sprintf("answered %.80s", resp.Status)
		}
		switch {
		case try == maxTries:
			return nil, &serverFailure{message: fmt.Sprintf("%s %s, at the last of %d tries", r.URL.Host, cause, try)}
		case wait > time.Until(deadline):
			return nil, &serverFailure{message: fmt.Sprintf("%s %s; try again in %s", r.URL.Host, cause, wait.Round(time.Second))}
		}
		if err := sleep(r.Context(), wait); err != nil {
			return nil, err
		}
		if r, err = rewind(r); err != nil {
			return nil, err
		}
	}
}

// isLasting reports whether another try would fail in the same way.
func isLasting(err error) bool {
	_, classed := errors.AsType[*warren.Error](err)
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	lookup, _ := errors.AsType[*net.DNSError](err)
	return classed || badCertificate || notTLS || lookup != nil && lookup.IsNotFound
}

func isUnreachable(err error) bool {
	_, lookupFailed := errors.AsType[*net.DNSError](err)
	return lookupFailed || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENETUNREACH) || errors.Is(err, syscall.EHOSTUNREACH)
}

// checkStorage keeps the refusal of a server that a registry redirects to from being taken for a bad login.
func checkStorage(r *http.Request, resp *http.Response) (*http.Response, error) {
	first := r
	for first.Response != nil {
		first = first.Response.Request
	}
	if first.URL.Host == r.URL.Host || resp.StatusCode != http.StatusForbidden {
		return resp, nil
	}
	_ = resp.Body.Close()
	return nil, &serverFailure{fromStorage: true, message: fmt.Sprintf("the registry allowed the pull, but its storage at %.300s "+
		"answered 403 Forbidden; a firewall or a proxy may be blocking that host", r.URL.Host)}
}

// backoff is the wait after a try. It varies, so that pulls which failed together don't return together.
func backoff(try int) time.Duration {
	wait := firstWait << (try - 1)
	return wait/2 + rand.N(wait/2)
}

// retryAfter reads the header of that name, which is a number of seconds or a date.
func retryAfter(resp *http.Response) time.Duration {
	value := resp.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	date, _ := http.ParseTime(value)
	return time.Until(date)
}

// rewind returns a request that can be sent again. One for a token has a body.
func rewind(r *http.Request) (_ *http.Request, err error) {
	r = r.Clone(r.Context())
	if r.GetBody != nil {
		r.Body, err = r.GetBody()
	}
	return r, err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
