package egress

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAnEncodedEchoIsMaskedInHeadersBodiesTrailersAndFrames(t *testing.T) {
	encodings := map[string]func(string) string{
		"base64":   func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) },
		"shifted":  func(s string) string { return base64.URLEncoding.EncodeToString([]byte("<" + s)) },
		"shifted2": func(s string) string { return base64.RawStdEncoding.EncodeToString([]byte("<<" + s)) },
		"hex":      func(s string) string { return strings.ToUpper(hex.EncodeToString([]byte(s))) },
		"url":      strings.NewReplacer("-", "%2d", "s", "%73").Replace,
		"json":     strings.NewReplacer("-", `\u002D`, "3", `\u0033`).Replace,
	}
	c, url := newRig(t, withToken()).client(true), web(t, public, func(w http.ResponseWriter, req *http.Request) {
		echo := encodings[req.URL.Path[1:]](req.Header.Get("X-Token"))
		if req.Header.Get("Upgrade") != "" {
			conn, err := websocket.Accept(w, req, nil)
			must(t, err)
			_ = conn.Write(req.Context(), websocket.MessageText, []byte(echo))
			_ = conn.CloseNow()
			return
		}
		w.Header().Set("X-Echo", echo)
		w.Header().Set("Trailer", "X-Last")
		fmt.Fprint(w, echo)
		w.Header().Set("X-Last", echo)
	})
	for name, encode := range encodings {
		conn, _, err := websocket.Dial(t.Context(), url+"/"+name, &websocket.DialOptions{HTTPClient: c}) //nolint:bodyclose // The library does.
		must(t, err)
		_, message, err := conn.Read(t.Context())
		must(t, err)
		_ = conn.CloseNow()
		// Base64 keeps its padding, and the symbols that are partly of other bytes.
		testenv.Equal(t, name+" is masked", bytes.Count(message, []byte("*")) >= len(encode(secret))-4, true)
		echo := string(message)
		contains(t, fetch(c, "GET", url+"/"+name, ""), "X-Echo:["+echo+"]", "<"+echo+">", "X-Last:["+echo+"]")
	}
}

func TestAGzipFileArrivesByteForByteUnlessItHoldsASecret(t *testing.T) {
	text := []byte(hex.EncodeToString(noise(1, 300_000)))
	clean, holding := gzipOf(text), gzipOf(text, []byte(secret), text)
	c := newRig(t, withToken()).client(false)
	for name, headers := range map[string][]string{
		"a file":                  nil,
		"an object in S3":         {"Content-Encoding", "gzip", "X-Amz-Request-Id", "1"},
		"a file that is labelled": {"Content-Encoding", "gzip", "Etag", `"1"`},
	} {
		serve := func(file []byte) string {
			head := append([]string{"Content-Length", fmt.Sprint(len(file)), "X-Amz-Checksum-Crc32", "sum"}, headers...)
			return web(t, public, fileServer(file, new(atomic.Int64), head...))
		}
		got := getRange(c, serve(clean), "")
		testenv.Equal(t, name+" with no secret is whole", bytes.Equal(got.body, clean), true)
		testenv.Equal(t, "its length", got.header.Get("Content-Length"), fmt.Sprint(len(clean)))
		testenv.Equal(t, "its checksum", got.header.Get("X-Amz-Checksum-Crc32"), "sum")

		got = getRange(c, serve(holding), "")
		must(t, got.err)
		plain, err := gunzipped(got.body)
		must(t, err)
		testenv.Equal(t, name+" with a secret is masked", plain == string(text)+masked+string(text), true)
		testenv.Equal(t, "its checksum", got.header.Get("X-Amz-Checksum-Crc32"), "")
	}
}

func TestAGzipFileWhoseLengthIsPromisedEndsBeforeALateSecret(t *testing.T) {
	before := noise(1, 9<<20)
	r, url := newRig(t, withToken()), web(t, public, fileServer(gzipOf(before, []byte(secret)), new(atomic.Int64)))
	got := getRange(r.client(false), url, "")
	testenv.Fails(t, got.err, nil)
	plain, _ := gunzipped(got.body)
	testenv.Equal(t, "only what is before the secret arrives", bytes.HasPrefix(before, []byte(plain)), true)
	testenv.Equal(t, "failures", r.count("connection.failed"), 1)
}

func TestAnS3ObjectThatWasStoredCompressedIsMasked(t *testing.T) {
	config, placeholder := withAWS()
	object := gzipOf([]byte(strings.Repeat(secret+"\n", 50)))
	url := web(t, public, fileServer(object, new(atomic.Int64), "Content-Encoding", "gzip"))
	// The client undoes the coding.
	got := fetchSigned(t, newRig(t, config).client(false), placeholder, "s3", "GET", url+"/b/key", "")
	contains(t, got, "<"+strings.Repeat(masked+"\n", 50)+">")
}

// S3 lets a request choose the type and the coding that its answer claims.
func TestAnAnswerThatIsMislabelledIsStillMasked(t *testing.T) {
	c := newRig(t, withToken()).client(true)
	framed := web(t, public, fileServer([]byte("\x00\x00\x00\x00\x04"+secret), new(atomic.Int64), "Content-Type", "application/grpc"))
	for _, got := range []string{fetch(c, "GET", framed, ""), fetch(c, "POST", framed, "", "Content-Type", "application/grpc")} {
		testenv.Equal(t, "the secret arrives", strings.Contains(got, secret[:9]), false)
	}
	object := gzipOf([]byte(strings.Repeat(secret, 50)))
	got := getRange(c, web(t, public, fileServer(object, new(atomic.Int64), "Content-Encoding", "br", "X-Amz-Request-Id", "1")), "")
	plain, _ := gunzipped(got.body)
	testenv.Equal(t, "a gzip file that is said to be Brotli", plain, strings.Repeat(masked, 50))
}

func TestValuesThatWereRotatedLongAgoAreStillMasked(t *testing.T) {
	var first atomic.Pointer[string]
	r, url := newRig(t, warren.ProxyConfig{}), web(t, public, func(w http.ResponseWriter, req *http.Request) {
		first.CompareAndSwap(nil, new(req.Header.Get("X-Token")))
		fmt.Fprint(w, *first.Load())
	})
	c := r.client(false)
	for i := range 100 {
		config := withToken()
		config.Rules[0].Headers[0].ProxyValue = warren.ProxyValue{Type: warren.Opaque, Value: fmt.Sprintf("value-%03d", i)}
		r.set(config)
		if got := fetch(c, "GET", url, ""); !strings.Contains(got, "<*********>") {
			t.Fatalf("after %d rotations: %s", i, got)
		}
	}
}

func TestAValueThatIsFirstUsedDuringAnAnswerIsMaskedInIt(t *testing.T) {
	tokens := make(chan string, 1)
	r, url := newRig(t, withToken()), web(t, public, func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path != "/log" {
			tokens <- req.Header.Get("X-Token")
			return
		}
		fmt.Fprintln(w, "tailing")
		w.(http.Flusher).Flush()
		fmt.Fprintln(w, <-tokens, req.Header.Get("X-Token"))
	})
	c := r.client(false)
	log, err := c.Get(url + "/log")
	must(t, err)
	defer log.Body.Close()

	rotated := withToken()
	rotated.Rules[0].Headers[0].ProxyValue = warren.ProxyValue{Type: warren.Opaque, Value: "the-next-value"}
	r.set(rotated)
	fetch(c, "GET", url, "")
	text, err := io.ReadAll(log.Body)
	must(t, err)
	testenv.Equal(t, "the log", string(text), "tailing\n************** "+strings.Repeat("*", len(secret))+"\n")
}

func TestOnlySoManySecretsAreRememberedBesideThoseInUse(t *testing.T) {
	var m masking
	var inUse []string
	for i := range maxRememberedSecrets + 10 {
		inUse = append(inUse, fmt.Sprintf("value-%03d", i))
	}
	all := m.remember(inUse)
	testenv.Equal(t, "all that are in use", strings.Trim(all.Text(strings.Join(inUse, "")), "*"), "")
	testenv.Equal(t, "nothing is made anew", m.remember(inUse[:1]).generation, all.generation)
	later := m.remember([]string{"a-new-value"})
	testenv.Equal(t, "the last that were used", later.Text("a-new-value value-000"), "*********** *********")
	testenv.Equal(t, "how many are kept", len(m.lastUse), maxRememberedSecrets)
}
