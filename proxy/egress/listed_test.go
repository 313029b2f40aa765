package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testnet"
)

func allowing(hosts ...string) warren.ProxyConfig {
	return warren.ProxyConfig{AccessControl: warren.AccessControl{AllowList: append([]string{}, hosts...)}}
}

// serving returns the settings of a server with a CA's certificate, and those protocols.
func serving(ca *testnet.CA, protocols ...string) *tls.Config {
	config := ca.Serving()
	config.NextProtos = protocols
	return config
}

// cdn serves any site, and fails the test if it is asked for other.test. It returns its address as api.test.
func cdn(t *testing.T, config *tls.Config) string {
	listener := listen(t)
	server := &http.Server{ErrorLog: silent, Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if strings.HasPrefix(req.Host, "other.test") {
			t.Error("a request reached the other site")
		}
		fmt.Fprint(w, "site over ", req.Proto)
	})}
	go server.Serve(tls.NewListener(listener, config)) //nolint:errcheck // It ends with the test.
	t.Cleanup(func() { _ = server.Close() })
	return at("api.test", listener)
}

// secure shakes hands as a guest, with api.test unless the settings name another host.
func (r *rig) secure(address string, config *tls.Config) (*tls.Conn, error) {
	conn, err := r.dial(r.t.Context(), "", address)
	must(r.t, err)
	if config.ServerName == "" {
		config.ServerName = "api.test"
	}
	secured := tls.Client(conn, config)
	return secured, secured.Handshake()
}

// askFor sends a request with that Host, and returns the answer's status, rule and body, or the error.
func askFor(conn net.Conn, host string) string {
	fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", host)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return fmt.Sprintf("%d %s <%s>", resp.StatusCode, resp.Header.Get(RuleHeader), body)
}

func TestAnEmptyAllowListAllowsNothing(t *testing.T) {
	r := newRig(t, allowing())
	for _, ca := range []*testnet.CA{nil, public} {
		url := web(t, ca, func(http.ResponseWriter, *http.Request) { t.Error("it got a request") })
		contains(t, fetch(r.client(true), "GET", url, ""), "403", "rule: allow_list")
	}
	testenv.Equal(t, "connections", r.count("connection.opened"), 0)
}

func TestNoHelloGetsAnotherSitesHostThroughAnAllowedServer(t *testing.T) {
	approving := warren.ProxyConfig{Approvals: true}
	for name, config := range map[string]warren.ProxyConfig{"listed": allowing("api.test"), "approved": approving} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, config)
			var questions atomic.Int32
			r.ask = func(context.Context, warren.Approval) error {
				questions.Add(1)
				return nil
			}
			connections := int32(0)
			for _, test := range []struct{ server, guest []string }{
				{[]string{"h2", "http/1.1"}, []string{"http/1.1"}},
				{[]string{"h2", "http/1.1"}, nil},
				{nil, nil},
				{nil, []string{"http/1.1"}},
				{nil, []string{"postgresql"}},
				{[]string{"spdy/3.1", "http/1.1"}, []string{"spdy/3.1"}},
			} {
				conn, err := r.secure(cdn(t, serving(public, test.server...)), &tls.Config{RootCAs: r.roots, NextProtos: test.guest})
				must(t, err)
				contains(t, askFor(conn, "api.test"), "200  <site over HTTP/1.1>")
				contains(t, askFor(conn, "other.test"), "403 name_mismatch")
				connections++
			}
			req, _ := http.NewRequest(http.MethodGet, "https://"+cdn(t, public.Serving()), nil)
			req.Host = "other.test"
			resp, err := r.client(true).Do(req)
			must(t, err)
			must(t, resp.Body.Close())
			testenv.Equal(t, "the answer", []any{resp.Proto, resp.Header.Get(RuleHeader)}, []any{"HTTP/2.0", "name_mismatch"})
			if config.Approvals {
				testenv.Equal(t, "questions, one for each connection", questions.Load(), connections+1)
			}
		})
	}
}

func TestAGuestThatIsSilentUntilItIsApprovedIsStillChecked(t *testing.T) {
	r, asked := newRig(t, warren.ProxyConfig{Approvals: true}), make(chan string, 2)
	r.ask = func(_ context.Context, a warren.Approval) error {
		asked <- a.Protocol
		return nil
	}
	conn, err := r.dial(t.Context(), "", cdn(t, public.Serving()))
	must(t, err)
	testenv.Equal(t, "what is asked", <-asked, "tcp")
	secured := tls.Client(conn, &tls.Config{ServerName: "api.test", RootCAs: r.roots})
	contains(t, askFor(secured, "api.test"), "200")
	contains(t, askFor(secured, "other.test"), "403 name_mismatch")
	testenv.Equal(t, "further questions", len(asked), 0)
}

func TestAListedAddressServesOnlyListedNames(t *testing.T) {
	r := newRig(t, allowing("127.0.0.1", "api.test"))
	address := strings.Replace(cdn(t, public.Serving()), "api.test", "127.0.0.1", 1)
	conn, err := r.secure(address, &tls.Config{RootCAs: r.roots})
	must(t, err)
	contains(t, askFor(conn, "api.test")+askFor(conn, address), "200  <site over HTTP/1.1>200")
	contains(t, askFor(conn, "other.test"), "403 name_mismatch", "the allow list must have too")

	conn, err = r.secure(address, &tls.Config{RootCAs: r.roots, ServerName: "other.test"})
	must(t, err)
	contains(t, askFor(conn, "other.test"), "403 name_mismatch")

	url := web(t, nil, func(http.ResponseWriter, *http.Request) { t.Error("it got a request") })
	plain, err := r.dial(t.Context(), "", strings.Replace(url, "http://api.test", "127.0.0.1", 1))
	must(t, err)
	contains(t, askFor(plain, "other.test"), "403 name_mismatch")
}

func TestAPinnedCertificateWorksForAHostInNoProxyThatIsAllowed(t *testing.T) {
	config := allowing("api.test")
	r, address := newRig(t, config), cdn(t, public.Serving())
	_, err := r.secure(address, &tls.Config{RootCAs: public.Pool})
	testenv.Fails(t, err, nil, "unknown authority")

	for _, entry := range []string{"api.test", ".api.test", "*.test", "*", address} {
		config.NoProxy = []string{entry}
		r.set(config)
		conn, err := r.secure(address, &tls.Config{RootCAs: public.Pool})
		must(t, err)
		contains(t, askFor(conn, "api.test"), "200")
	}
	config.AccessControl.AllowList = []string{"other.test"}
	r.set(config)
	contains(t, fetch(r.client(true), "GET", "https://"+address, ""), "403", "rule: allow_list")

	config = withToken()
	config.NoProxy = []string{"api.test"}
	r.set(config)
	url := web(t, public, func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, req.Header.Get("X-Token")) })
	contains(t, fetch(r.client(true), "GET", url, ""), "<"+masked+">")
}

func TestTLSThatPassedUnreadEndsWhenAListOrARuleComes(t *testing.T) {
	for rule, config := range map[string]warren.ProxyConfig{"unopened_tls": allowing("api.test"), "covered_host": withToken()} {
		r, address := newRig(t, warren.ProxyConfig{}), cdn(t, public.Serving())
		conn, err := r.secure(address, &tls.Config{RootCAs: public.Pool})
		must(t, err)
		contains(t, askFor(conn, "api.test"), "200")
		r.set(config)
		askFor(conn, "other.test")
		testenv.Equal(t, "refusals", r.count("connection.refused "+rule), 1)
		contains(t, fetch(r.client(true), "GET", "https://"+address, ""), "200")
	}
}

// database answers PING with PONG, and anything else with the complaint, which may be empty.
func database(t *testing.T, config *tls.Config, complaint string) string {
	return raw(t, func(conn net.Conn) {
		secured := tls.Server(conn, config)
		message := make([]byte, 64)
		for {
			n, _ := secured.Read(message)
			if string(message[:n]) != "PING" {
				fmt.Fprint(secured, complaint)
				return
			}
			fmt.Fprint(secured, "PONG")
		}
	})
}

func ping(t *testing.T, conn net.Conn) {
	t.Helper()
	fmt.Fprint(conn, "PING")
	answer := make([]byte, 4)
	_, err := io.ReadFull(conn, answer)
	must(t, err)
	testenv.Equal(t, "the answer", string(answer), "PONG")
}

func TestADatabaseWithItsOwnCAIsReachedUnopened(t *testing.T) {
	own := testnet.NewCA()
	pem := own.ServerPEM("client")
	certificate, err := tls.X509KeyPair(pem, pem)
	must(t, err)
	mutual := func(version uint16) *tls.Config {
		config := serving(own)
		config.ClientAuth, config.MaxVersion = tls.RequireAnyClientCert, version
		return config
	}
	for name, test := range map[string]struct {
		address string
		offer   []string
	}{
		"one that complains":               {address: database(t, serving(own), "-ERR unknown command\r\n")},
		"one that hangs up":                {address: database(t, serving(own), "")},
		"one with a protocol's name":       {database(t, serving(own, "postgresql"), ""), []string{"postgresql"}},
		"one whose name isn't asked for":   {address: database(t, serving(own, "mqtt"), "")},
		"one behind a web server's TLS":    {address: database(t, own.Serving(), "-ERR unknown command\r\n")},
		"a client certificate in TLS 1.2":  {address: database(t, mutual(tls.VersionTLS12), "")},
		"a client certificate, in TLS 1.3": {address: database(t, mutual(tls.VersionTLS13), "")},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, allowing("api.test"))
			var dials []int
			for range 2 {
				conn, err := r.secure(test.address, &tls.Config{RootCAs: own.Pool, NextProtos: test.offer, Certificates: []tls.Certificate{certificate}})
				must(t, err)
				ping(t, conn)
				r.set(allowing("api.test", "more.test"))
				ping(t, conn)
				dials = append(dials, r.count("connection.opened"))
			}
			testenv.Equal(t, "dials for a server that is known", dials[1]-dials[0], 1)
		})
	}
}

func TestAServerThatMayBeEitherIsOpenedAndCarriesNoUncheckedRequest(t *testing.T) {
	r, address := newRig(t, allowing("api.test")), database(t, public.Serving(), "")
	conn, err := r.secure(address, &tls.Config{RootCAs: r.roots})
	must(t, err)
	ping(t, conn)
	conn, err = r.secure(address, &tls.Config{RootCAs: r.roots})
	must(t, err)
	contains(t, askFor(conn, "other.test"), "403 name_mismatch")
	conn, err = r.secure(address, &tls.Config{RootCAs: r.roots})
	must(t, err)
	fmt.Fprint(conn, "\r\nGET / HTTP/1.1\r\nHost: other.test\r\n\r\n")
	_, _ = io.Copy(io.Discard, conn)
	testenv.Equal(t, "refusals", r.count("connection.refused name_mismatch"), 2)
}

func TestAGuestGetsTheVersionOfHTTPThatTheServerChose(t *testing.T) {
	for _, config := range []warren.ProxyConfig{allowing("api.test"), withToken()} {
		for _, protocols := range [][]string{{"h2", "http/1.1"}, {"http/1.1", "h2"}, {"http/1.1"}, nil} {
			r := newRig(t, config)
			resp, err := r.client(true).Get("https://" + cdn(t, serving(public, protocols...)))
			must(t, err)
			body, err := io.ReadAll(resp.Body)
			must(t, err)
			must(t, resp.Body.Close())
			testenv.Equal(t, "the protocol", resp.TLS.NegotiatedProtocol, append(protocols, "")[0])
			testenv.Equal(t, "what the server got", string(body), "site over "+resp.Proto)
		}
	}
}

func TestAServerThatIsNotVerifiedStaysSoForTheGuestAndGetsNoSecret(t *testing.T) {
	r := newRig(t, allowing("api.test"))
	address := strings.TrimPrefix(web(t, testnet.NewCA(), func(_ http.ResponseWriter, req *http.Request) {
		if req.Header.Get("X-Token") != "" {
			t.Error("it got the secret")
		}
	}), "https://")
	_, err := r.secure(address, &tls.Config{RootCAs: r.roots})
	testenv.Fails(t, err, nil, "unknown authority")

	conn, err := r.secure(address, &tls.Config{InsecureSkipVerify: true})
	must(t, err)
	contains(t, askFor(conn, "api.test"), "200")
	contains(t, askFor(conn, "other.test"), "403 name_mismatch")
	r.set(withToken())
	contains(t, askFor(conn, "api.test"), "502", "unknown authority")
}

func TestAServerThatNeedsAClientCertificateIsExplained(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		config := public.Serving()
		config.ClientAuth, config.MaxVersion = tls.RequireAnyClientCert, version
		contains(t, fetch(newRig(t, allowing("api.test")).client(true), "GET", "https://"+cdn(t, config), ""), "502", "client certificate", "no_proxy")
	}
}

func TestHeadersKeepTheirSpellingAndGainNone(t *testing.T) {
	r := newRig(t, allowing("api.test"))
	address := raw(t, func(conn net.Conn) {
		secured := tls.Server(conn, serving(public, "http/1.1"))
		for lines := bufio.NewScanner(secured); lines.Scan(); {
			if name, _, _ := strings.Cut(lines.Text(), ":"); strings.EqualFold(name, "SOAPAction") {
				fmt.Fprintf(secured, "HTTP/1.1 200 OK\r\nx-amz-meta-key: %s\r\nContent-Length: 0\r\n\r\n", name)
			}
		}
	})
	conn, err := r.secure(address, &tls.Config{RootCAs: r.roots, NextProtos: []string{"http/1.1"}})
	must(t, err)
	for _, name := range []string{"SOAPAction", "soapaction"} {
		fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: api.test\r\n%s: a\r\n\r\n", name)
		head := make([]byte, 1024)
		n, err := conn.Read(head)
		must(t, err)
		testenv.Equal(t, "the head", string(head[:n]), "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nx-amz-meta-key: "+name+"\r\n\r\n")
	}
}
