package ingress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/relay"
)

// flushEvery is for an answer of known length. Any other is passed on as it comes.
const flushEvery = 5 * time.Millisecond

var silent = log.New(io.Discard, "", 0)

// local is the name by which a server knows itself, which dev servers insist on.
func (v *visit) local() string { return fmt.Sprintf("localhost:%d", v.site.Port) }

func (p *Proxy) forward(w http.ResponseWriter, r *http.Request, v *visit) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	if r.Header.Get("Upgrade") != "" {
		// A WebSocket never ends by itself, and would hold up the node's shutdown.
		stop := context.AfterFunc(p.cfg.Closing, cancel)
		defer stop()
	}
	transport := p.fresh
	if v.reuses(r) {
		transport = p.kept
	}
	if r.ContentLength != 0 && r.Header.Get("Upgrade") == "" {
		// A server may answer while it still reads.
		_ = http.NewResponseController(w).EnableFullDuplex()
	}
	proxy := &httputil.ReverseProxy{
		Transport: transport, Rewrite: func(r *httputil.ProxyRequest) { v.request(r, p.cfg.Gate) }, ModifyResponse: v.response,
		FlushInterval: flushEvery, ErrorLog: silent, BufferPool: relay.Buffers,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if _, classed := errors.AsType[*warren.Error](err); !classed || errors.Is(err, warren.ErrUnavailable) {
				err = Unreachable{fmt.Errorf("no answer from the service: %.500w", err)}
			}
			if v.pass.Refuse != nil {
				v.pass.Refuse(w, err)
				return
			}
			p.cfg.Refuse(w, err)
		},
	}
	proxy.ServeHTTP(finalOnly{w}, r.WithContext(context.WithValue(ctx, tripKey{}, trip{ctx, v})))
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
func (v *visit) request(r *httputil.ProxyRequest, gate Gate) {
	out := r.Out
	out.URL.Scheme = "http"
	out.URL.Host = v.pool()
	out.URL.RawQuery = r.In.URL.RawQuery
	out.URL.Path = strings.TrimPrefix(out.URL.Path, v.strip)
	out.URL.RawPath = strings.TrimPrefix(out.URL.RawPath, v.strip)
	for name, values := range out.Header {
		hasSecret := slices.ContainsFunc(v.pass.Secrets, func(secret string) bool { return slices.Contains(values, secret) })
		if hasSecret || name == warren.ServiceTokenHeader || name == "X-Api-Key" || name == "X-Forwarded-Prefix" ||
			strings.HasPrefix(name, "X-Langsmith-User-") {
			delete(out.Header, name)
		}
	}
	isOurLogin := func(value string) bool {
		_, secret, _ := strings.Cut(value, " ")
		secret = strings.TrimSpace(secret)
		return secret != "" && (secret == v.token || gate.IsKey(secret))
	}
	if slices.ContainsFunc(out.Header["Authorization"], isOurLogin) {
		out.Header.Del("Authorization")
	}
	if strings.Contains(out.Header.Get("Referer"), ownPaths) {
		out.Header.Del("Referer")
	}
	cookies := strings.Split(strings.Join(out.Header["Cookie"], ";"), ";")
	cookies = slices.DeleteFunc(cookies, func(c string) bool { return c == "" || isOurs(c) })
	out.Header.Del("Cookie")
	if len(cookies) > 0 {
		out.Header.Set("Cookie", strings.TrimSpace(strings.Join(cookies, ";")))
	}
	if v.prefix != "" {
		out.Header.Set("X-Forwarded-Prefix", v.prefix)
	}
	if v.pass.KeepHost {
		out.Host = cmp.Or(v.pass.Host, out.Host)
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

// isOurs reports whether a cookie is the proxy's own. It also matches one with no name, whose value a browser sends back as it is.
func isOurs(cookie string) bool {
	name, _, _ := strings.Cut(strings.TrimLeft(cookie, " \t="), "=")
	name = strings.TrimSpace(name)
	return name == plainCookie || name == secureCookie
}

var cookieDomain = regexp.MustCompile(`(?i);\s*domain\s*=[^;]*`)

// response keeps what the guest says to its own origin.
func (v *visit) response(resp *http.Response) error {
	if resp.StatusCode == http.StatusSwitchingProtocols && resp.Request.Header.Get("Upgrade") == "" {
		return errors.New("it switched protocols unasked")
	}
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
	// These hold for what a browser has cached, and where it doesn't say who is asking.
	if !v.pass.Public {
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Add("Content-Security-Policy", "frame-ancestors 'self'")
	}
	h.Add("Cache-Control", "private")
	if v.strip != "" {
		h.Add("Content-Security-Policy", "sandbox")
	}
	if len(h["Location"]) > 0 {
		from := *resp.Request.URL
		from.Host = v.local()
		v.relocate(h, &from)
	}
	return nil
}

// relocate turns a server's redirect to itself into one to its site. A program
// takes its headers along wherever it is sent, so any other is only shown to it.
func (v *visit) relocate(h http.Header, from *url.URL) {
	location := h.Get("Location")
	to, err := from.Parse(location)
	switch {
	case err == nil && v.isOnSite(to):
		to.Scheme, to.User, to.Host = "", nil, ""
		h.Set("Location", v.origin+v.prefix+to.String())
	case v.token != "", len(v.pass.Secrets) > 0:
		h.Del("Location")
		h.Set("X-Warren-Location", location)
	}
}

// isOnSite reports whether a URL is on the guest's own server, with a path that can't climb out of the site.
func (v *visit) isOnSite(to *url.URL) bool {
	port := cmp.Or(to.Port(), "80")
	local := v.namesGuest(to.Hostname()) && port == strconv.Itoa(int(v.site.Port)) && (to.Scheme == "http" || to.Port() != "")
	sameOrigin := v.prefix == "" && to.Scheme+"://"+to.Host == v.origin
	climbs := strings.Contains(to.Path, `\`) || slices.Contains(strings.Split(to.Path, "/"), "..")
	return (local || sameOrigin) && !climbs
}

// namesGuest reports whether a host is one of the names and addresses that a server in the guest can listen on.
func (v *visit) namesGuest(host string) bool {
	address, err := netip.ParseAddr(host)
	if err == nil {
		address = address.Unmap()
		return address.IsLoopback() || address.IsUnspecified() || address.String() == wire.GuestIP
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	return host == "localhost" || host == "ip6-localhost" || v.pass.Hostname != nil && host == v.pass.Hostname()
}
