package egress

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/relay"
	"github.com/warren-sandbox/warren/proxy/egress/credential"
	"github.com/warren-sandbox/warren/proxy/egress/mask"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

// flushEvery is for an answer of known length. Any other is passed on as it comes.
const flushEvery = 20 * time.Millisecond

// exchange is one request and its answer.
type exchange struct {
	*site
	w              *watchedWriter
	r              *http.Request
	held, decoding heldBody
	// injection is what was added to the last request that was sent for it. Ranges can take several.
	injection credential.Injection
	// known has the secrets that outlast a request, and fleeting those that don't.
	known    knownSecrets
	fleeting []string
}

func (s *site) forward(w *watchedWriter, r *http.Request) {
	// A copy, since its body may be replaced.
	x := &exchange{site: s, w: w, r: new(*r), held: heldBody{ctx: r.Context(), budget: s.bodies, full: errBodiesFull}}
	x.decoding = heldBody{ctx: r.Context(), budget: s.answers, full: errAnswersFull}
	defer x.held.release()
	defer x.decoding.release()
	if !s.requests.TryAcquire(1) {
		x.fail(s.tooMany("requests"))
		return
	}
	defer s.requests.Release(1)
	if r.ProtoMajor == 1 && r.ContentLength != 0 {
		// A server may answer before it has read all of a request.
		_ = http.NewResponseController(w).EnableFullDuplex()
		w.unread.Store(true)
		x.r.Body = readCloser{endWatcher{r.Body, func() { w.unread.Store(false) }}, r.Body}
	}
	admitted, err := s.mount.admit(x.r)
	if err == nil {
		x.r = admitted
		err = s.checkHost(x.r)
	}
	if err != nil {
		x.fail(err)
		return
	}
	p, release, err := s.admit(r.Context(), x.describe, s.cut)
	if err != nil {
		x.fail(err)
		return
	}
	defer release()
	p = s.mount.policyUnder(p)
	proxy := &httputil.ReverseProxy{
		Rewrite:       x.rewrite,
		Transport:     roundTripper(func(out *http.Request) (*http.Response, error) { return x.send(out, p) }),
		ErrorHandler:  func(_ http.ResponseWriter, _ *http.Request, err error) { x.fail(err) },
		FlushInterval: flushEvery, ErrorLog: silent, BufferPool: relay.Buffers,
	}
	proxy.ServeHTTP(w, x.r)
}

func (x *exchange) event() warren.Event {
	return warren.Event{
		Host: x.target.Host, Port: int(x.target.Port),
		Method: fmt.Sprintf("%.32s", x.r.Method), Path: fmt.Sprintf("%.512s", x.r.URL.EscapedPath()),
	}
}

func (x *exchange) fail(err error) {
	if _, refused := errors.AsType[*policy.Refusal](err); !refused {
		if x.r.Context().Err() != nil {
			panic(http.ErrAbortHandler)
		}
		// The HTTP library quotes what it can't parse, in ways that would get past a mask.
		text := plain(err).Error()
		if before, _, quotes := strings.Cut(text, "malformed "); quotes {
			text = before + "its answer is malformed"
		}
		err = errors.New(x.w.secrets.Text(text))
	}
	x.report(err, x.event())
	if !x.w.taken {
		x.answer(x.w, x.r, err)
	}
}

// rewrite addresses a request to the target. It leaves the rest as the guest sent it, as far as a proxy can.
func (x *exchange) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme = x.scheme
	r.Out.URL.Host = x.target.String()
	r.Out.URL.User = nil
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	r.Out.Host = cmp.Or(r.In.Host, x.target.Host)
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := r.In.Header[name]; values != nil {
			r.Out.Header[name] = values
		}
	}
	// After these, further requests would pass unread.
	upgrade := strings.ToLower(r.Out.Header.Get("Upgrade"))
	if strings.Contains(upgrade, "h2") || strings.Contains(upgrade, "tls") || strings.Contains(upgrade, "http") {
		r.Out.Header.Del("Upgrade")
		r.Out.Header.Del("Connection")
	}
	if body := r.Out.Body; body != nil && len(r.Out.Trailer) > 0 {
		r.Out.Body = readCloser{endWatcher{body, func() { maps.Copy(r.Out.Trailer, r.In.Trailer) }}, body}
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// send sends a request to the server. It follows no redirect: the guest does, and its next request is judged afresh.
func (x *exchange) send(out *http.Request, p *Policy) (*http.Response, error) {
	wanted := wantedRanges(out)
	if len(wanted) > 0 && p.Credentials.Covers(x.target) {
		return x.sendRanges(out, p, wanted)
	}
	out, err := x.prepare(out, p)
	if err != nil {
		return nil, err
	}
	return x.sendAsAsked(out, p)
}

// prepare adds a request's credentials, and notes what its answer must be kept free of.
func (x *exchange) prepare(out *http.Request, p *Policy) (*http.Request, error) {
	var logins []string
	if x.proxy != nil && x.proxy.User != nil {
		logins = append(logins, proxyLogin(x.proxy))
	}
	secrets := mask.New(logins...)
	var err error
	if p.Credentials.Covers(x.target) {
		peek := func(limit int64) ([]byte, bool, error) { return x.held.peek(out, limit) }
		x.injection, err = p.Credentials.Inject(credential.Request{Request: out, Target: x.target, Peek: peek})
		inUse := slices.Concat(x.injection.Sent, p.Credentials.Secrets(x.target))
		x.known = x.masking.remember(inUse)
		x.fleeting = append(x.fleeting, x.injection.Fleeting)
		secrets = x.masking.follow(x.known, inUse, slices.Concat(x.fleeting, logins), x.injection.Embedded)
	}
	x.w.secrets = secrets
	if err != nil {
		return nil, err
	}
	if !secrets.Empty() {
		askPlain(out.Header, x.injection.GuestSigned)
	}
	if len(x.injection.Sent) == 0 {
		return out, nil
	}
	event := x.event()
	event.Type = "credential.injected"
	event.Rule, event.Secrets = x.injection.Rule, x.injection.Secrets
	// Only a server that was verified gets this far.
	trace := &httptrace.ClientTrace{WroteHeaders: func() { x.who.Record(event) }}
	return out.WithContext(httptrace.WithClientTrace(out.Context(), trace)), nil
}

// sendAsAsked sends a request that is prepared, with any range as the guest gave it.
func (x *exchange) sendAsAsked(out *http.Request, p *Policy) (*http.Response, error) {
	resp, err := x.transportFor(x.r).RoundTrip(out)
	if err != nil || x.w.secrets.Empty() {
		return resp, err
	}
	if p.Credentials.Covers(x.target) && !x.rangeIsSigned() && isChosenPiece(out, resp) {
		_ = resp.Body.Close()
		return nil, errUncutRange
	}
	return x.maskAnswer(resp)
}

type readCloser struct {
	io.Reader
	io.Closer
}
