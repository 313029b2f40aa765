package ingress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
)

const (
	maxHeaderBytes = 256 << 10
	// recheckEvery is how soon a revocation ends a request that is under way.
	recheckEvery = 2 * time.Second
)

type siteKey struct{}

// newTransport keeps no connections, since an open one keeps its sandbox awake.
func newTransport(gate Gate) *http.Transport {
	return &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return gate.DialService(ctx, ctx.Value(siteKey{}).(Site))
		},
	}
}

// local is the name by which a server knows itself, which dev servers insist on.
func (v *visit) local() string { return fmt.Sprintf("localhost:%d", v.site.Port) }

func (p *Proxy) forward(w http.ResponseWriter, r *http.Request, v *visit) {
	ctx, cancel := context.WithCancel(context.WithValue(r.Context(), siteKey{}, v.site))
	defer cancel()
	go func() {
		defer cancel()
		// A WebSocket never ends by itself, and would hold up the node's shutdown.
		var closing <-chan struct{}
		if r.Header.Get("Upgrade") != "" {
			closing = p.cfg.Closing.Done()
		}
		for !v.pass.Revoked() {
			select {
			case <-time.After(recheckEvery):
			case <-closing:
				return
			case <-ctx.Done():
				return
			}
		}
	}()
	// A server may answer while it still reads.
	_ = http.NewResponseController(w).EnableFullDuplex()
	(&httputil.ReverseProxy{
		Transport: p.transport, Rewrite: v.request, ModifyResponse: v.response, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if _, classed := errors.AsType[*warren.Error](err); !classed || errors.Is(err, warren.ErrUnavailable) {
				err = Unreachable{fmt.Errorf("no answer from port %d: %.500q", v.site.Port, err.Error())}
			}
			p.cfg.Refuse(w, err)
		},
	}).ServeHTTP(finalOnly{w}, r.WithContext(ctx))
}

// finalOnly drops informational responses, whose headers nothing has looked at.
type finalOnly struct{ http.ResponseWriter }

func (f finalOnly) Unwrap() http.ResponseWriter { return f.ResponseWriter }

func (f finalOnly) WriteHeader(status int) {
	if status >= http.StatusOK {
		f.ResponseWriter.WriteHeader(status)
	}
}

// request takes out all that could let the guest act as its visitor.
func (v *visit) request(r *httputil.ProxyRequest) {
	out := r.Out
	out.URL.Scheme, out.URL.Host, out.URL.RawQuery = "http", v.local(), r.In.URL.RawQuery
	out.URL.Path, out.URL.RawPath = strings.TrimPrefix(out.URL.Path, v.strip), strings.TrimPrefix(out.URL.RawPath, v.strip)
	for name := range out.Header {
		if name == warren.ServiceTokenHeader || name == "X-Api-Key" || name == "X-Forwarded-Prefix" || strings.HasPrefix(name, "X-Langsmith-User-") {
			delete(out.Header, name)
		}
	}
	if strings.Contains(out.Header.Get("Referer"), ownPaths) {
		out.Header.Del("Referer")
	}
	cookies := slices.DeleteFunc(strings.Split(strings.Join(out.Header["Cookie"], ";"), ";"), func(c string) bool { return c == "" || isOurs(c) })
	if out.Header.Del("Cookie"); len(cookies) > 0 {
		out.Header.Set("Cookie", strings.TrimSpace(strings.Join(cookies, ";")))
	}
	if v.prefix != "" {
		out.Header.Set("X-Forwarded-Prefix", v.prefix)
	}
	if v.pass.KeepHost {
		scheme, _, _ := strings.Cut(v.origin, ":")
		out.Header.Set("X-Forwarded-Proto", scheme)
		return
	}
	out.Host = v.local()
	for _, name := range []string{"Origin", "Referer"} {
		if rest, ok := strings.CutPrefix(out.Header.Get(name), v.origin); ok && (rest == "" || rest[0] == '/') {
			out.Header.Set(name, "http://"+v.local()+rest)
		}
	}
}

// isOurs also matches a cookie with no name, whose value a browser sends back as it is.
func isOurs(cookie string) bool {
	name, _, _ := strings.Cut(strings.TrimLeft(cookie, " \t="), "=")
	name = strings.TrimSpace(name)
	return name == plainCookie || name == secureCookie
}

var cookieDomain = regexp.MustCompile(`(?i);\s*domain\s*=[^;]*`)

// response keeps what the guest says to its own origin.
func (v *visit) response(resp *http.Response) error {
	h := resp.Header
	cookies := slices.DeleteFunc(h["Set-Cookie"], isOurs)
	h.Del("Set-Cookie")
	for _, cookie := range cookies {
		h.Add("Set-Cookie", cookieDomain.ReplaceAllString(cookie, ""))
	}
	// These reach beyond a host, or would have a browser send its links' URLs elsewhere.
	for _, name := range []string{"Alt-Svc", "Clear-Site-Data", "Strict-Transport-Security", "Nel", "Report-To", "Reporting-Endpoints"} {
		h.Del(name)
	}
	// A front proxy would act on these.
	for name := range h {
		if strings.HasPrefix(name, "X-Accel-") || name == "X-Sendfile" {
			delete(h, name)
		}
	}
	h.Set("Origin-Agent-Cluster", "?1")
	h.Add("Cache-Control", "private")
	if v.strip != "" {
		h.Add("Content-Security-Policy", "sandbox")
	}
	if to, err := url.Parse(h.Get("Location")); err == nil {
		if own := strings.Replace(to.Host, "127.0.0.1", "localhost", 1) == v.local(); own || to.Host == "" && strings.HasPrefix(to.Path, "/") {
			to.Scheme, to.Host = "", ""
			h.Set("Location", v.origin+v.prefix+to.String())
		}
	}
	return nil
}
