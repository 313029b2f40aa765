package egress

import (
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/golang-jwt/jwt/v5"
	"github.com/klauspost/compress/zstd"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testnet"
	"github.com/warren-sandbox/warren/proxy/egress/credential"
)

func TestAnEchoIsMaskedWhereverItIs(t *testing.T) {
	encoders := map[string]func(io.Writer) io.WriteCloser{
		"gzip":         func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
		"deflate":      func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
		"Deflate":      func(w io.Writer) io.WriteCloser { bare, _ := flate.NewWriter(w, 1); return bare },
		"br":           func(w io.Writer) io.WriteCloser { return brotli.NewWriter(w) },
		"zstd":         func(w io.Writer) io.WriteCloser { z, _ := zstd.NewWriter(w); return z },
		"made-up-here": func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
	}
	config := withToken()
	config.Rules[0].MatchPaths = []string{"/echo/*"}
	r, url := newRig(t, config), web(t, public, func(w http.ResponseWriter, req *http.Request) {
		token, coding := req.Header.Get("X-Token"), req.URL.Query().Get("as")
		w.Header().Set("X-Echo", token)
		w.Header().Set("X-"+token, "name")
		switch {
		case req.URL.Path == "/stored":
			fmt.Fprint(w, secret, token)
		case coding != "":
			w.Header().Set("Content-Encoding", coding)
			body := encoders[coding](w)
			fmt.Fprint(body, token)
			_ = body.Close()
		default:
			w.Header().Set("Trailer", "X-Last")
			w.WriteHeader(http.StatusEarlyHints)
			for _, b := range []byte(token) {
				_, _ = w.Write([]byte{b})
				w.(http.Flusher).Flush()
			}
			w.Header().Set("X-Last", token)
			w.Header().Set(http.TrailerPrefix+"X-Unannounced", token)
		}
	})
	for _, h2 := range []bool{false, true} {
		c := r.client(h2)
		// This one is from before anything was sent, and is not a request that gets the secret.
		all := fetch(c, "GET", url+"/stored", "")
		contains(t, all, "<"+masked+">", "Content-Length:[17]")
		for coding := range encoders {
			got := fetch(c, "GET", url+"/echo?as="+coding, "", "Accept-Encoding", "gzip, br, zstd")
			if all += got; coding == "made-up-here" {
				contains(t, got, "502", "can't be masked")
			} else {
				contains(t, got, "<"+masked+">", "X-Echo:["+masked)
			}
		}
		req, _ := http.NewRequestWithContext(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(_ int, h textproto.MIMEHeader) error {
			all += fmt.Sprint("hint ", h.Get("X-Echo"), h)
			return nil
		}}), "GET", url+"/echo", nil)
		resp, err := c.Do(req)
		must(t, err)
		must(t, resp.Body.Close())
		all += fetch(c, "GET", url+"/echo", "")
		if contains(t, all, "hint "+masked, "X-Last:["+masked, "X-Unannounced:["+masked); strings.Contains(strings.ToLower(all), secret) {
			t.Error(all)
		}
	}
}

func TestAnAnswerThatIsNotHTTPIsNotQuoted(t *testing.T) {
	r := newRig(t, withToken())
	for _, answer := range []string{"%s\r\n\r\n", "HTTP/1.1 200 OK\r\n%s\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: %s\r\n\r\n", "HTTP/1.1 200 OK\r\nTransfer-Encoding: %s\r\n\r\n"} {
		got := fetch(r.client(false), "GET", "https://"+raw(t, func(conn net.Conn) {
			secured := tls.Server(conn, public.Serving())
			_, _ = secured.Read(make([]byte, 4096))
			fmt.Fprintf(secured, answer, secret)
		}), "")
		if contains(t, got, "502"); strings.Contains(got, secret) {
			t.Error(got)
		}
	}
}

func TestNothingIsSentToAServerThatIsNotVerified(t *testing.T) {
	r := newRig(t, withToken())
	url := web(t, testnet.NewCA(), func(http.ResponseWriter, *http.Request) { t.Error("it got a request") })
	contains(t, fetch(r.client(true), "GET", url, ""), "502", "certificate signed by unknown authority")
	testenv.Equal(t, "injections", r.count("credential.injected api"), 0)
}

func TestTheFirstRuleThatMatchesApplies(t *testing.T) {
	url := web(t, public, func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, req.Header["X-Account"]) })
	rule := func(name string, edit func(*warren.ProxyRule)) warren.ProxyRule {
		r := warren.ProxyRule{Name: name, MatchHosts: []string{"*.test"}, Headers: []warren.ProxyHeader{{Name: "x-account", ProxyValue: warren.ProxyValue{Type: warren.Plaintext, Value: name}}}}
		edit(&r)
		return r
	}
	c := newRig(t, warren.ProxyConfig{Rules: []warren.ProxyRule{
		rule("disabled", func(r *warren.ProxyRule) { r.Enabled = new(false) }),
		rule("port", func(r *warren.ProxyRule) { r.MatchPort = 1 }),
		rule("header", func(r *warren.ProxyRule) { r.MatchHeaders = []string{"x-account: second"} }),
		rule("path", func(r *warren.ProxyRule) { r.MatchPaths = []string{"/v1/*"} }),
	}}).client(false)
	contains(t, fetch(c, "GET", url+"/v1/a", "", "X-Account", "second"), "<[header]>")
	contains(t, fetch(c, "GET", url+"/v1/a", "", "X-Account", "mine", "Connection", "X-Account"), "<[path]>")
	contains(t, fetch(c, "GET", url+"/v1/../admin", "", "X-Account", "mine"), "<[mine]>")
}

func TestACallbackIsAskedOnceInItsTimeAndItsFailuresAreNotKept(t *testing.T) {
	var (
		answer   atomic.Value
		calls    atomic.Int32
		question atomic.Value
	)
	callback := web(t, public, func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		calls.Add(1)
		question.Store(fmt.Sprint(string(body), req.Header))
		if text := answer.Load().(string); text == "redirect" {
			http.Redirect(w, req, "/elsewhere", http.StatusTemporaryRedirect)
		} else {
			fmt.Fprint(w, text)
		}
	})
	url := web(t, public, func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		fmt.Fprint(w, req.Header.Get("Authorization") == "Bearer "+secret, " ", req.Header.Get("Authorization")[7:], " ", len(body))
	})
	config := warren.ProxyConfig{Callbacks: []warren.ProxyCallback{{
		MatchHosts: []string{"api.test"}, URL: callback, TTLSeconds: 60,
		RequestHeaders: []warren.ProxyHeader{{Name: "X-Login", ProxyValue: warren.ProxyValue{Type: warren.Opaque, Value: "mine"}}},
	}}}
	r := newRig(t, config)
	c := r.client(true)
	for text, says := range map[string]string{"redirect": "it answered 307", secret: "not JSON", `{}`: "not JSON", `{"headers": {"Host": "other.test"}}`: "can't be set"} {
		answer.Store(text)
		contains(t, fetch(c, "GET", url, ""), "502", says)
	}
	answer.Store(`{"headers": {"Authorization": "Bearer ` + secret + `"}}`)
	for range 3 {
		contains(t, fetch(c, "GET", url, ""), "<true "+masked+" 0>")
	}
	testenv.Equal(t, "calls", calls.Load(), 5)
	contains(t, question.Load().(string), `"host":"api.test"`, `"sandbox_id":"box"`, "X-Login:[mine]", "signed for "+callback)

	config.Callbacks[0].FullRequest = true
	r.set(config)
	contains(t, fetch(c, "POST", url+"/a?b", "hello"), "<true "+masked+" 5>")
	contains(t, question.Load().(string), `"body_base64":"aGVsbG8=","body_truncated":false`, `"method":"POST","path":"/a","query":"b"`)
	contains(t, fetch(c, "POST", url, strings.Repeat("x", 3<<20)), " 3145728>")
	testenv.Equal(t, "a long body is cut", strings.Contains(question.Load().(string), `"body_truncated":true`), true)

	// A user's server is held to the same addresses as a guest.
	closed, err := net.Listen("tcp", "127.0.0.2:0")
	must(t, err)
	defer closed.Close()
	config.Callbacks[0].URL = "https://" + closed.Addr().String()
	r.set(config)
	contains(t, fetch(c, "GET", url, ""), "502", "a loopback address")
}

func TestAServiceAccountsKeyIsExchangedForATokenThatIsReused(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	var exchanges atomic.Int32
	tokens := web(t, public, func(w http.ResponseWriter, req *http.Request) {
		var claims jwt.MapClaims
		_, err := jwt.ParseWithClaims(req.FormValue("assertion"), &claims, func(*jwt.Token) (any, error) { return &key.PublicKey, nil }, jwt.WithIssuer("robot@example.test"))
		if exchanges.Add(1); err != nil || claims["scope"] != "read" {
			http.Error(w, "refused "+req.FormValue("assertion"), http.StatusBadRequest)
			return
		}
		fmt.Fprintf(w, `{"access_token": %q, "expires_in": 3600}`, secret)
	})
	account, err := json.Marshal(map[string]string{
		"type": "service_account", "client_email": "robot@example.test", "token_uri": tokens,
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
	})
	must(t, err)
	auth := &warren.GCPAuth{ServiceAccountJSON: warren.ProxyValue{Type: warren.Opaque, Value: string(account)}}
	config := warren.ProxyConfig{Rules: []warren.ProxyRule{{Name: "gcp", Type: warren.RuleGCP, GCP: auth}}}
	r := newRig(t, config)
	echo := func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprint(w, req.Header.Get("Authorization") == "Bearer "+secret, secret)
	}
	c, url := r.client(true), strings.Replace(web(t, public, echo), "api.test", "storage.googleapis.com", 1)
	got := fetch(c, "GET", url, "")
	if contains(t, got, "502", "the token server answered 400"); strings.Contains(got, "eyJ") {
		t.Error("the assertion is given away")
	}
	auth.Scopes = []string{"read"}
	r.set(config)
	contains(t, fetch(c, "GET", url, "")+fetch(c, "GET", url, ""), "<true"+masked+">")
	testenv.Equal(t, "exchanges", exchanges.Load(), 2)

	_, environment := credential.Environment(&config)
	contains(t, fetch(c, "GET", url, "", "Authorization", "Bearer "+environment["CLOUDSDK_AUTH_ACCESS_TOKEN"]), "<true")
	// This is how pip, git and docker give a token to Google's registries.
	basic := func(token string) string {
		return "Basic " + base64.StdEncoding.EncodeToString([]byte("oauth2accesstoken:"+token))
	}
	contains(t, fetch(c, "GET", url, "", "Authorization", basic(environment["CLOUDSDK_AUTH_ACCESS_TOKEN"])), "<true")
	// The guest's own credentials may have fewer rights than the rule's.
	contains(t, fetch(c, "GET", url, "", "Authorization", basic("ya29.downscoped")), "<false")
	contains(t, fetch(c, "GET", url, "", "Authorization", "Bearer ya29.downscoped"), "<false")
	contains(t, fetch(c, "GET", url+"/object?X-Goog-Signature=00", ""), "<false")
	contains(t, fetch(c, "GET", url+"/object?access_token=ya29.downscoped", ""), "<false")

	// The same injector, with its cache, now wants a scope that the server refuses.
	auth.Scopes = []string{"write"}
	contains(t, fetch(c, "GET", url, ""), "502", "the token server answered 400")
	contains(t, fetch(c, "GET", strings.Replace(web(t, nil, echo), "api.test", "googleapis.com", 1), ""), "403", "only over TLS")
}
