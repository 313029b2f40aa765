package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testnet"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

// everyWay runs a test over plain HTTP, over TLS that is left alone, and over TLS that is opened
// for a list and for a rule. token is what the guest sees of the header that the server got.
func everyWay(t *testing.T, test func(t *testing.T, r *rig, ca *testnet.CA, token string)) {
	t.Run("plain", func(t *testing.T) { test(t, newRig(t, withToken()), nil, "") })
	t.Run("passed", func(t *testing.T) { test(t, newRig(t, warren.ProxyConfig{}), public, "") })
	t.Run("listed", func(t *testing.T) { test(t, newRig(t, allowing("api.test")), public, "") })
	t.Run("opened", func(t *testing.T) { test(t, newRig(t, withToken()), public, masked) })
}

func TestEventsComeAsTheyAreSent(t *testing.T) {
	everyWay(t, func(t *testing.T, r *rig, ca *testnet.CA, token string) {
		heard := make(chan bool)
		url := web(t, ca, func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			for range 2 {
				fmt.Fprintf(w, "data: %s\n", req.Header.Get("X-Token"))
				w.(http.Flusher).Flush()
				<-heard
			}
		})
		for _, h2 := range []bool{false, true} {
			resp, err := r.client(h2).Get(url)
			must(t, err)
			lines := bufio.NewScanner(resp.Body)
			for range 2 {
				lines.Scan()
				testenv.Equal(t, "an event", lines.Text(), "data: "+token)
				heard <- true
			}
			must(t, resp.Body.Close())
		}
	})
}

func TestWebSocketsPass(t *testing.T) {
	everyWay(t, func(t *testing.T, r *rig, ca *testnet.CA, token string) {
		url := web(t, ca, func(w http.ResponseWriter, req *http.Request) {
			conn, err := websocket.Accept(w, req, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover, CompressionThreshold: 1})
			for err == nil {
				var message []byte
				conn.SetReadLimit(-1)
				if _, message, err = conn.Read(req.Context()); err == nil {
					err = conn.Write(req.Context(), websocket.MessageText, append([]byte(req.Header.Get("X-Token")), message...))
				}
			}
		})
		conn, _, err := websocket.Dial(t.Context(), url, &websocket.DialOptions{HTTPClient: r.client(true), CompressionMode: websocket.CompressionContextTakeover}) //nolint:bodyclose // The library does.
		must(t, err)
		conn.SetReadLimit(-1)
		// The first ends as the secret begins, and must not be held back for that.
		for _, message := range []string{secret[:4], "", strings.Repeat("x", 300), strings.Repeat("y", 300_000)} {
			must(t, conn.Write(t.Context(), websocket.MessageText, []byte(message)))
			_, got, err := conn.Read(t.Context())
			if must(t, err); string(got) != token+message {
				t.Errorf("got %.60q, want %.60q", got, token+message)
			}
		}
		must(t, conn.Close(websocket.StatusNormalClosure, ""))
		testenv.Eventually(t, "its connection is closed", func() bool { return r.count("connection.closed") == r.count("connection.opened") })
	})
}

func TestGRPCPassesBothWaysWithItsTrailers(t *testing.T) {
	everyWay(t, func(t *testing.T, r *rig, ca *testnet.CA, token string) {
		serving, calling := insecure.NewCredentials(), insecure.NewCredentials()
		if ca != nil {
			serving, calling = credentials.NewTLS(ca.Serving()), credentials.NewTLS(&tls.Config{RootCAs: r.roots})
		}
		listener, server := listen(t), grpc.NewServer(grpc.Creds(serving), grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			got := strings.Join(metadata.ValueFromIncomingContext(stream.Context(), "x-token"), "")
			for message := new(wrapperspb.StringValue); stream.RecvMsg(message) == nil; {
				_ = stream.SendMsg(wrapperspb.String(got + message.Value))
			}
			return status.Error(codes.Aborted, "done "+got)
		}))
		go server.Serve(listener) //nolint:errcheck // It ends with the test.
		defer server.Stop()
		call := func(messages []string, options ...grpc.CallOption) error {
			conn, err := grpc.NewClient("passthrough:///"+at("api.test", listener), grpc.WithTransportCredentials(calling),
				grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return r.dial(ctx, "", address) }))
			must(t, err)
			defer conn.Close()
			stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/test/Echo", options...)
			must(t, err)
			var got wrapperspb.StringValue
			for _, message := range messages {
				must(t, stream.SendMsg(wrapperspb.String(message)))
				must(t, stream.RecvMsg(&got))
				testenv.Equal(t, "the answer is right", got.Value == token+message, true)
			}
			_ = stream.CloseSend()
			return stream.RecvMsg(&got)
		}
		messages := []string{secret[:4], "", strings.Repeat("x", 100_000)}
		for _, err := range []error{call(messages), call(messages, grpc.UseCompressor(gzip.Name)), call(nil)} {
			testenv.Equal(t, "the status", fmt.Sprint(err), "rpc error: code = Aborted desc = done "+token)
		}
		r.set(warren.ProxyConfig{AccessControl: warren.AccessControl{DenyList: []string{"*"}}})
		testenv.Fails(t, call(nil), nil, "PermissionDenied", "rule: deny_list *")
	})
}

func TestARequestArrivesAsItWasSentAndAnEarlyAnswerIsHeard(t *testing.T) {
	everyWay(t, func(t *testing.T, r *rig, ca *testnet.CA, _ string) {
		url := web(t, ca, func(w http.ResponseWriter, req *http.Request) {
			if req.URL.Path == "/early" {
				http.Error(w, "no", http.StatusUnauthorized)
				return
			}
			n, _ := io.Copy(io.Discard, req.Body)
			fmt.Fprint(w, req.RequestURI, " ", n, " ", req.Header["X-Forwarded-For"])
		})
		large := strings.Repeat("x", 8<<20)
		for _, h2 := range []bool{false, true} {
			c := r.client(h2)
			c.Transport.(*http.Transport).ExpectContinueTimeout = idleWait
			contains(t, fetch(c, "PUT", url+"/a%2Fb//../c?d=e;f&%zz", large, "X-Forwarded-For", "mine"), "</a%2Fb//../c?d=e;f&%zz 8388608 [mine]>")
			contains(t, fetch(c, "PUT", url+"/early", large, "Expect", "100-continue"), "401")
			contains(t, fetch(c, "PUT", url+"/late", "body", "Expect", "100-continue"), "</late 4 []>")
		}
	})
}

// raw serves one function on every connection, and returns its address.
func raw(t *testing.T, serve func(net.Conn)) string {
	listener := listen(t)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func(conn net.Conn) {
				defer conn.Close()
				serve(conn)
			}(conn)
		}
	}()
	return at("api.test", listener)
}

func TestRawTCPPassesWithItsHalfClose(t *testing.T) {
	r := newRig(t, withToken())
	address := raw(t, func(conn net.Conn) {
		data, _ := io.ReadAll(conn)
		fmt.Fprintf(conn, "%q", data)
	})
	for _, message := range []string{"", "ping", "GET key\r\n", "GET /key\r\n", "\x16\x03\x00\x00\x07\x00\x00\x00", "\x00\x01 HTTP/1.1\n"} {
		conn, err := r.dial(t.Context(), "", address)
		must(t, err)
		_, _ = io.WriteString(conn, message)
		must(t, conn.(*net.TCPConn).CloseWrite())
		got, err := io.ReadAll(conn)
		must(t, err)
		testenv.Equal(t, "the answer", string(got), fmt.Sprintf("%q", message))
	}
	testenv.Equal(t, "connections", r.count("connection.opened"), 6)
}

func TestARequestInDisguiseDoesNotGetItsHostThrough(t *testing.T) {
	r, got := newRig(t, warren.ProxyConfig{}), make(chan string)
	address := raw(t, func(conn net.Conn) {
		// Having spoken first, it is taken for another protocol.
		fmt.Fprintln(conn)
		data, _ := io.ReadAll(conn)
		got <- string(data)
	})
	for _, opening := range []string{"GET / HTTP/1.1", "\r\n\r\nGET / HTTP/1.1", "get  /" + strings.Repeat("a", 100) + "\thttp/1.0" + strings.Repeat(" ", 100), "tls"} {
		conn, err := r.dial(t.Context(), "", address)
		must(t, err)
		_, err = conn.Read(make([]byte, 1))
		if must(t, err); opening == "tls" {
			_ = tls.Client(conn, &tls.Config{ServerName: "other.test"}).Handshake()
		}
		for _, b := range []byte(opening + "\r\nHost: other.test\r\n\r\n") {
			_, _ = conn.Write([]byte{b})
		}
		if sent := <-got; strings.Contains(sent, "other.test") {
			t.Errorf("the server got %q", sent)
		}
	}
	testenv.Equal(t, "refusals", r.count("connection.refused name_mismatch"), 4)
}

func TestAChangeEndsAStreamThatIsNoLongerAllowed(t *testing.T) {
	everyWay(t, func(t *testing.T, r *rig, ca *testnet.CA, _ string) {
		url := web(t, ca, func(w http.ResponseWriter, req *http.Request) {
			w.(http.Flusher).Flush()
			<-req.Context().Done()
		})
		for _, change := range []warren.ProxyConfig{{Approvals: true}, {AccessControl: warren.AccessControl{DenyList: []string{"127.0.0.0/8"}}}} {
			before := r.policy.Load()
			resp, err := r.client(true).Get(url)
			must(t, err)
			r.set(change)
			_, err = io.ReadAll(resp.Body)
			testenv.Fails(t, err, nil)
			_ = resp.Body.Close()
			r.policy.Store(before)
		}
		testenv.Equal(t, "refusals", []int{r.count("connection.refused allow_list"), r.count("connection.refused deny_list 127.0.0.0/8")}, []int{1, 1})
	})
}

func TestAClientThatGivesUpIsNoLongerHeld(t *testing.T) {
	everyWay(t, func(t *testing.T, r *rig, ca *testnet.CA, _ string) {
		held, released := make(chan bool), make(chan error)
		r.ask = func(ctx context.Context, _ warren.Approval) error {
			close(held)
			<-ctx.Done()
			released <- ctx.Err()
			return ctx.Err()
		}
		config := withToken()
		if config.Approvals = true; !r.policy.Load().Credentials.Covers(policy.Target{Host: "api.test"}) {
			config.Rules = nil
		}
		r.set(config)
		c, url := r.client(false), web(t, ca, nil)
		c.Transport.(*http.Transport).DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
			conn, err := r.dial(ctx, "", address)
			go func() { _, _ = <-held, conn.Close() }()
			return conn, err
		}
		fetch(c, "POST", url, "body")
		testenv.Equal(t, "why it was let go", <-released, context.Canceled)
	})
}

func TestAHelloInDisguiseIsStillAHello(t *testing.T) {
	for text, want := range map[string][2]bool{
		"\x16":                                 {true, true},
		"\x16\x01\x00\x00\x80\x01\x00\x00\x7c": {true, true},
		"\x15\x03\x01\x00\x02\x01\x5a":         {true, true},
		"\x16\x03\x01\x00\x01\x01\x16\x03\x01": {true, true},
		"\x16\x03\x01\x00\x00\x16\x03\x01":     {true, true},
		// A length and then an id, as MongoDB's messages begin.
		"\x16\x01\x00\x00\x2a\x01\x00\x00\x00": {true, false},
		"\x15\x01\x00\x00\x02\x00\x00\x00\x00": {true, false},
		"SSH-2.0":                              {false, false},
	} {
		testenv.Equal(t, fmt.Sprintf("%q", text), [2]bool{mayBeTLS([]byte(text), portHTTPS), mayBeTLS([]byte(text), 8443)}, want)
	}
}

func TestACoveredHostCantBeReachedUnread(t *testing.T) {
	r := newRig(t, withToken())
	conn, err := r.dial(t.Context(), "", strings.TrimPrefix(web(t, public, nil), "https://"))
	must(t, err)
	testenv.Fails(t, tls.Client(conn, &tls.Config{ServerName: "api.test", RootCAs: r.roots, NextProtos: []string{"other"}}).Handshake(), nil)
	testenv.Equal(t, "refusals", r.count("connection.refused covered_host"), 1)
}

func TestHTTP2WithNoTLSPassesWhenTheServerIsFirst(t *testing.T) {
	r, listener, server := newRig(t, warren.ProxyConfig{}), listen(t), grpc.NewServer()
	go server.Serve(listener) //nolint:errcheck // It ends with the test.
	defer server.Stop()
	conn, err := grpc.NewClient("passthrough:///"+at("api.test", listener), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			defer time.Sleep(100 * time.Millisecond)
			return r.dial(ctx, "", address)
		}))
	must(t, err)
	defer conn.Close()
	testenv.Equal(t, "the server's answer", status.Code(conn.Invoke(t.Context(), "/test/Echo", new(wrapperspb.StringValue), new(wrapperspb.StringValue))), codes.Unimplemented)
}

func TestAnUpgradedConnectionAndARequestsTrailerPassWhole(t *testing.T) {
	everyWay(t, func(t *testing.T, r *rig, ca *testnet.CA, token string) {
		url := web(t, ca, func(w http.ResponseWriter, req *http.Request) {
			if _, _ = io.Copy(io.Discard, req.Body); req.Method == http.MethodPost {
				fmt.Fprint(w, req.Trailer.Get("X-Sum"))
				return
			}
			conn, buffered, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
			data, _ := io.ReadAll(buffered)
			fmt.Fprint(conn, string(data), req.Header.Get("X-Token"))
		})
		req, _ := http.NewRequest(http.MethodGet, url, nil)
		req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"tcp"}}
		resp, err := r.client(false).Do(req)
		must(t, err)
		defer resp.Body.Close()
		fmt.Fprint(resp.Body.(io.Writer), "input ")
		must(t, resp.Body.(interface{ CloseWrite() error }).CloseWrite())
		got, _ := io.ReadAll(resp.Body)
		testenv.Equal(t, "after a half-close", string(got), "input "+token)

		for _, h2 := range []bool{false, true} {
			req, _ = http.NewRequest(http.MethodPost, url, io.MultiReader(strings.NewReader("body")))
			req.Trailer = http.Header{"X-Sum": {"42"}}
			resp, err := r.client(h2).Do(req)
			must(t, err)
			got, _ = io.ReadAll(resp.Body)
			must(t, resp.Body.Close())
			testenv.Equal(t, "the trailer", string(got), "42")
		}
	})
}

func TestRequestsThatAreGivenUpLeaveABoundedNumberOfDials(t *testing.T) {
	r, began := newRig(t, withToken()), make(chan bool, 100)
	var greeted atomic.Bool
	// It agrees to HTTP/2 and hangs up. After that it takes connections, and never finishes a handshake.
	url, c := "https://"+raw(t, func(conn net.Conn) {
		if !greeted.Swap(true) {
			_ = tls.Server(conn, public.Serving()).Handshake()
			return
		}
		_, _ = conn.Read(make([]byte, 1))
		began <- true
		_, _ = io.Copy(io.Discard, conn)
	}), r.client(true)
	contains(t, fetch(c, "POST", url, "body"), "502")
	for range 2 * r.session.cfg.MaxConnections {
		ctx, giveUp := context.WithCancel(t.Context())
		req, _ := http.NewRequestWithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) {
			go func() {
				<-began
				giveUp()
			}()
		}}), http.MethodGet, url, nil)
		_, err := c.Do(req) //nolint:bodyclose // There is none.
		testenv.Fails(t, err, context.Canceled)
	}
	testenv.Eventually(t, "one more is refused", func() bool {
		c.Timeout = time.Second
		return strings.Contains(fetch(c, "GET", url, ""), "rule: connection_limit")
	})
}
