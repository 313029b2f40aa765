package ingress

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

const (
	id   = "01234567-89ab-cdef-0123-456789abcdef"
	host = id + "--80.boxes.example.net"
	own  = "https://" + host
)

// gate takes the token "good" for port 80, and leads to one server.
type gate struct{ *httptest.Server }

func (gate) CheckServiceToken(token string, site Site) (Pass, error) {
	if token != "good" && token != "keep" || site != (Site{id, 80}) {
		return Pass{}, warren.Errorf(warren.ErrUnauthenticated, "bad token")
	}
	return Pass{Expires: time.Now().Add(time.Hour), KeepHost: token == "keep", Hostname: func() string { return "dev" }}, nil
}

func (gate) SealToken(token, _ string) string { return token }

func (gate) UnsealToken(string, string) (string, bool) { return "", false }

func (gate) IsKey(secret string) bool { return secret == "good-key" }

func (g gate) DialService(context.Context, Site) (net.Conn, error) {
	return net.Dial("tcp", g.Listener.Addr().String())
}

// request returns the reply, whose body is the request that the server got. It
// answers with each header that is named in an X-Answer.
func request(t *testing.T, method, url string, headers ...string) *httptest.ResponseRecorder {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, answer := range r.Header["X-Answer"] {
			name, value, _ := strings.Cut(answer, ": ")
			w.Header().Add(name, value)
		}
		r.Header.Del("X-Answer")
		w.WriteHeader(http.StatusEarlyHints)
		got, _ := httputil.DumpRequest(r, false)
		_, _ = w.Write(got)
	}))
	defer server.Close()
	p := New(Config{
		Gate: gate{server}, Domain: "Boxes.example.net", Closing: t.Context(), Base: func(*http.Request) string { return "https://api.example.com/base" },
		Refuse: func(w http.ResponseWriter, err error) {
			w.WriteHeader(map[error]int{warren.ErrUnauthenticated: 401, warren.ErrForbidden: 403, warren.ErrNotFound: 404}[err.(*warren.Error).Class]) //nolint:errorlint // None is wrapped.
			_, _ = io.WriteString(w, err.Error())
		},
	})
	r, w := httptest.NewRequest(method, url, nil), httptest.NewRecorder()
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	if !p.Serve(w, r) {
		w.Code = 0
	}
	return w
}

const (
	token  = warren.ServiceTokenHeader + ": good"
	cookie = "Cookie: " + secureCookie + "=good"
	onAPI  = "https://api.example.com/v1/services/" + id + "--80"
)

func TestWhoGetsIn(t *testing.T) {
	for _, c := range []struct {
		status      int
		method, url string
		headers     []string
	}{
		{200, "GET", own + "/v1/keys", []string{token}},
		{200, "GET", "https://" + strings.ToUpper(host) + ".:443/", []string{cookie}},
		{200, "GET", own, []string{"Cookie: " + secureCookie + "=tossed; " + secureCookie + "=good"}},
		{200, "POST", own, []string{cookie, "Origin: " + own, "Sec-Fetch-Site: same-origin"}},
		{200, "GET", own, []string{cookie, "Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"}},
		{200, "GET", onAPI + "/", []string{token}},
		{401, "GET", own, nil},
		{401, "GET", own + "/?token=good", nil},
		{401, "GET", own, []string{"Cookie: " + plainCookie + "=good"}},
		{401, "GET", "https://" + id + "--81.boxes.example.net", []string{token}},
		{401, "GET", onAPI + "/", []string{cookie}},
		{401, "GET", own + authPath + "?token=bad", []string{cookie}},
		{403, "GET", onAPI + "/", []string{token, "Sec-Fetch-Site: same-origin"}},
		{403, "GET", own, []string{cookie, "Origin: https://" + id + "--81.boxes.example.net", "Upgrade: websocket"}},
		{403, "POST", own, []string{cookie, "Origin: null"}},
		{403, "POST", own, []string{cookie, "Sec-Fetch-Site: same-site", "Sec-Fetch-Dest: document"}},
		{403, "GET", own, []string{cookie, "Sec-Fetch-Site: same-site", "Sec-Fetch-Dest: iframe"}},
		{403, "GET", own + "/sw.js", []string{cookie, "Service-Worker: script"}},
		{404, "GET", own + "/_svc/other", []string{cookie}},
		{404, "GET", "https://other.boxes.example.net/v1/keys", nil},
		{404, "GET", "https://" + id + "--65616.boxes.example.net", []string{token}},
		{0, "GET", "https://api.example.com/v1/keys", []string{token}},
		{0, "GET", "https://" + host + ".example.org/", []string{token}},
	} {
		if w := request(t, c.method, c.url, c.headers...); w.Code != c.status {
			t.Errorf("%s %s %q: got %d %s, want %d", c.method, c.url, c.headers, w.Code, w.Body, c.status)
		}
	}
}

func TestALinkSetsACookieForItsHostAlone(t *testing.T) {
	w := request(t, "GET", own+authPath+"?token=good")
	testenv.Equal(t, "the redirect", []any{w.Code, w.Header().Get("Location"), w.Header().Get("Referrer-Policy")}, []any{303, "/", "no-referrer"})
	c := w.Result().Cookies()[0]
	testenv.Equal(t, "the cookie", []any{c.Name, c.Domain, c.Path, c.HttpOnly, c.Secure, c.SameSite}, []any{secureCookie, "", "/", true, true, http.SameSiteLaxMode})
}

func TestTheGuestSeesALocalRequestAndNoCredential(t *testing.T) {
	got := request(t, "GET", own+"/a%2Fb//c?q=1;2", token, "X-Api-Key: good", "X-Langsmith-User-Id: good", "X-Forwarded-For: good", "Referer: "+own+authPath+"?token=good",
		"Cookie: a=1; "+secureCookie+"=good", "Cookie: "+plainCookie+"=good; b=2", "Origin: "+own, "Authorization: Basic mine").Body.String()
	testenv.Contains(t, got, "GET /a%2Fb//c?q=1;2 ", "Host: localhost:80\r", "Origin: http://localhost:80\r", "Cookie: a=1; b=2\r", "Basic mine")
	if strings.Contains(got, "good") {
		t.Error(got)
	}
	for _, secret := range []string{"good", "good-key"} {
		if got := request(t, "GET", onAPI, token, "Authorization: bearer  "+secret).Body.String(); strings.Contains(got, "good") {
			t.Error(got)
		}
	}
	testenv.Contains(t, request(t, "GET", own, token, "Origin: "+own+".example.org").Body.String(), "Origin: "+own+".example.org")
	testenv.Contains(t, request(t, "GET", own, warren.ServiceTokenHeader+": keep", "Origin: "+own).Body.String(), "Host: "+host, "Origin: "+own, "X-Forwarded-Proto: https")
	testenv.Contains(t, request(t, "GET", onAPI+"/a%2Fb", token).Body.String(), "GET /a%2Fb ", "X-Forwarded-Prefix: /base/v1/services/"+id+"--80\r")
	testenv.Contains(t, request(t, "GET", onAPI, token).Body.String(), "GET / ")
}

func TestWhatTheGuestSaysStaysOnItsOrigin(t *testing.T) {
	h := request(t, "GET", own, token, "X-Answer: Set-Cookie: a=1; DOMAIN =example.net; Path=/", "X-Answer: Set-Cookie: "+secureCookie+"=mine", "X-Answer: Set-Cookie: ="+plainCookie+"=mine",
		`X-Answer: Clear-Site-Data: "*"`, "X-Answer: Nel: {}", "X-Answer: X-Accel-Redirect: /internal").Header()
	testenv.Equal(t, "its headers", [][]string{h["Set-Cookie"], h["Clear-Site-Data"], h["Nel"], h["X-Accel-Redirect"], h["Cache-Control"]}, [][]string{{"a=1; Path=/"}, nil, nil, nil, {"private"}})

	const public = "https://api.example.com/base/v1/services/" + id + "--80"
	for _, c := range [][4]string{
		{own, cookie, "http://localhost:80/a?b", own + "/a?b"},
		{own, cookie, "https://example.org/", "https://example.org/"},
		{own, token, "http://127.0.0.1:80", own},
		{own + "/a/b", token, "next", own + "/a/next"},
		{own, token, own + "/a", own + "/a"},
		{onAPI, token, "/a", public + "/a"},
		{onAPI + "/a", token, "../../../keys", public + "/keys"},
		{onAPI, token, "/%2e%2e/%2e%2e/keys", ""},
		{onAPI, token, `/..\..\keys`, ""},
		{onAPI, token, "https://api.example.com/v1/keys", ""},
		{own, token, "//example.org/", ""},
		{own, token, "http://localhost:81/", ""},
		{own, token, "http://0.0.0.0:80/a", own + "/a"},
		{own, token, "http://[::]:80/a", own + "/a"},
		{own, token, "http://[::1]/a", own + "/a"},
		{own, token, "http://127.0.1.1:80/a", own + "/a"},
		{own, token, "http://192.0.0.2:80/a", own + "/a"},
		{own, token, "http://LOCALHOST/a", own + "/a"},
		{own, token, "http://dev:80/a", own + "/a"},
		{own, token, "http://other:80/a", ""},
		{own, token, "http://192.0.0.1:80/a", ""},
		{own, token, "https://localhost/a", ""},
	} {
		h := request(t, "GET", c[0], c[1], "X-Answer: Location: "+c[2]).Header()
		testenv.Equal(t, "a redirect to "+c[2], []any{h.Get("Location"), h.Get("X-Warren-Location") == c[2]}, []any{c[3], c[3] == ""})
	}
	testenv.Equal(t, "on the API's host", request(t, "GET", onAPI, token).Header()["Content-Security-Policy"], []string{"frame-ancestors 'self'", "sandbox"})
}

// machines takes any token, as the name of a machine, and counts its dials.
type machines struct {
	gate
	dials   atomic.Int64
	stopped atomic.Bool
}

func (m *machines) CheckServiceToken(token string, _ Site) (Pass, error) {
	return Pass{Machine: strings.TrimPrefix(token, "none"), Running: func() bool { return !m.stopped.Load() }}, nil
}

func (m *machines) DialService(ctx context.Context, site Site) (net.Conn, error) {
	m.dials.Add(1)
	return m.gate.DialService(ctx, site)
}

func TestAConnectionIsReusedOnlyForAGetToTheSamePortOfTheSameMachine(t *testing.T) {
	var open atomic.Int64
	m := &machines{}
	m.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stop" {
			m.stopped.Store(true)
			panic(http.ErrAbortHandler)
		}
	}))
	m.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		open.Add(map[http.ConnState]int64{http.StateNew: 1, http.StateClosed: -1}[state])
	}
	m.Start()
	defer m.Close()
	p := New(Config{Gate: m, Closing: t.Context(), Base: func(*http.Request) string { return "http://localhost" }, Refuse: func(http.ResponseWriter, error) {}})
	// dials returns how many a request takes, straight after a GET to port 80 of machine 1.
	dials := func(method, site, path, machine string) int64 {
		send := func(method, site, path, machine string) {
			r := httptest.NewRequest(method, "http://"+site+".localhost"+path, nil)
			r.Header.Set(warren.ServiceTokenHeader, machine)
			p.Serve(httptest.NewRecorder(), r)
		}
		m.stopped.Store(false)
		send("GET", id+"--80", "/", "1")
		m.dials.Store(0)
		send(method, site, path, machine)
		return m.dials.Load()
	}
	testenv.Eventually(t, "a GET reuses one", func() bool { return dials("GET", id+"--80", "/", "1") == 0 })
	testenv.Eventually(t, "a GET that a stop cuts off isn't sent again", func() bool { return dials("GET", id+"--80", "/stop", "1") == 0 })
	for _, c := range [][3]string{
		{"POST", id + "--80", "1"}, {"GET", id + "--81", "1"}, {"GET", "f" + id[1:] + "--80", "1"}, {"GET", id + "--80", "2"}, {"GET", id + "--80", "none"}, {"GET", id + "--80", "none"},
	} {
		testenv.Equal(t, fmt.Sprint("dials for ", c), dials(c[0], c[1], "/", c[2]), 1)
	}
	testenv.Eventually(t, "none is kept", func() bool { return open.Load() == 0 })
}
