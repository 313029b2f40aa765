package api

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/internal/testenv"
)

var twentyMiB = bytes.Repeat([]byte(" "), 20<<20)

// sendThenRead reads nothing until the whole request has gone, as Python's clients do.
func sendThenRead(t *testing.T, server *httptest.Server, path, key string, chunked bool) string {
	t.Helper()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	testenv.Must(t, err)
	defer conn.Close()
	req, err := http.NewRequestWithContext(t.Context(), "POST", server.URL+path, bytes.NewReader(twentyMiB))
	testenv.Must(t, err)
	req.Header.Set("X-Api-Key", key)
	if chunked {
		req.ContentLength = -1
	}
	testenv.Must(t, req.Write(conn))
	return readReply(t, conn)
}

func readReply(t *testing.T, conn net.Conn) string {
	t.Helper()
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testenv.Must(t, err)
	defer resp.Body.Close()
	text, err := httputil.DumpResponse(resp, true)
	testenv.Must(t, err)
	return string(text)
}

func TestABodyThatIsTooLargeGetsIts413(t *testing.T) {
	c := newAdmin(t, "")
	server := httptest.NewServer(c.handler)
	defer server.Close()
	c.expect(201, "POST boxes", `{"name":"a"}`)
	for path, limit := range map[string]string{
		prefix + "/boxes": "1 MiB", prefix + "/boxes/a/service-url": "1 MiB", "/v1/blueprints": "1 MiB",
		"/v1/interpreters/i/eval": "1 MiB", "/v1/interpreters/i/resume": "16 MiB", "/mcp": "4 MiB",
	} {
		for _, chunked := range []bool{false, true} {
			testenv.Contains(t, sendThenRead(t, server, path, c.key, chunked), "HTTP/1.1 413 ", "RequestTooLarge", "over "+limit)
		}
	}
	exactly := `{"name":"b"}` + strings.Repeat(" ", 1<<20-len(`{"name":"b"}`))
	c.expect(201, "POST boxes", exactly)
	c.expect(413, "POST boxes", exactly+" ")
}

func TestAnyRefusalReachesAClientThatIsStillSending(t *testing.T) {
	c := newAdmin(t, "")
	server := httptest.NewServer(c.handler)
	defer server.Close()
	for _, chunked := range []bool{false, true} {
		testenv.Contains(t, sendThenRead(t, server, prefix+"/boxes", "wrong", chunked), "HTTP/1.1 401 ")
		testenv.Contains(t, sendThenRead(t, server, prefix+"/boxes/none/stop", c.key, chunked), "HTTP/1.1 404 ")
	}
}

func TestAConnectionOutlastsTheRefusalOfASmallBody(t *testing.T) {
	server := httptest.NewServer(newAdmin(t, "").handler)
	defer server.Close()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	testenv.Must(t, err)
	defer conn.Close()
	for range 3 {
		_, err = io.WriteString(conn, "POST /v1/keys HTTP/1.1\r\nHost: node\r\nContent-Length: 2\r\n\r\n{}")
		testenv.Must(t, err)
		testenv.Contains(t, readReply(t, conn), "HTTP/1.1 401 ")
	}
}

func TestADeclaredLengthIsRefusedBeforeTheBodyIsSent(t *testing.T) {
	c := newAdmin(t, "")
	server := httptest.NewServer(c.handler)
	defer server.Close()
	for _, expect := range []string{"", "Expect: 100-continue\r\n"} {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		testenv.Must(t, err)
		const head = "POST /v1/keys HTTP/1.1\r\nHost: node\r\nX-Api-Key: %s\r\nContent-Length: %d\r\n%s\r\n"
		_, err = fmt.Fprintf(conn, head, c.key, len(twentyMiB), expect)
		testenv.Must(t, err)
		testenv.Contains(t, readReply(t, conn), "HTTP/1.1 413 ", "Connection: close")
		testenv.Must(t, conn.Close())
	}
}

func TestA413ComesBackThroughARelay(t *testing.T) {
	c := newAdmin(t, "")
	owner := httptest.NewServer(c.handler)
	defer owner.Close()
	s := &server{Config: Config{Relay: toOwner{owner}, Closing: t.Context(), Log: slog.New(slog.DiscardHandler)}}
	entry := httptest.NewServer(s.linger(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := newRelay(s.Config, nil).ToNode(w, r, "owner"); err != nil {
			reply.Error(w, err)
		}
	})))
	defer entry.Close()
	for range 10 {
		for _, chunked := range []bool{false, true} {
			testenv.Contains(t, sendThenRead(t, entry, "/v1/keys", c.key, chunked), "HTTP/1.1 413 ", "over 1 MiB")
		}
		// Go's client reads while it sends.
		req, err := http.NewRequestWithContext(t.Context(), "POST", entry.URL+"/v1/keys", io.MultiReader(bytes.NewReader(twentyMiB)))
		testenv.Must(t, err)
		req.Header.Set("X-Api-Key", c.key)
		resp, err := entry.Client().Do(req)
		testenv.Must(t, err)
		testenv.Must(t, resp.Body.Close())
		testenv.Equal(t, "the status", resp.StatusCode, 413)
	}
}
