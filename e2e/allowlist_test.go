package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
	"github.com/warren-sandbox/warren/internal/testnet"
)

func allowList(hosts ...string) warren.ProxyConfig {
	return warren.ProxyConfig{AccessControl: warren.AccessControl{AllowList: append([]string{}, hosts...)}}
}

func TestAnEmptyAllowListAllowsNothingInASandboxOrItsCopies(t *testing.T) {
	t.Parallel()
	u, site := newUser(t, commonNode(t)), newSite("site")
	closed := func(sb warren.Sandbox) {
		t.Helper()
		if got := u.curl(sb, fmt.Sprintf("http://%s https://%[1]s", site.name)); strings.Count(got, "rule: allow_list") != 2 {
			t.Errorf("got %q, want two refusals", got)
		}
	}
	sb := u.create(client.SandboxSpec{Name: "closed", ProxyConfig: new(allowList())})
	closed(sb)
	closed(u.fork(sb, 1)[0])

	u.expect("POST", prefix+"/boxes/closed/snapshot", `{"name":"copy","include":["proxy_config"]}`, http.StatusCreated)
	_, err := u.WaitSnapshot(t.Context(), "copy", nil)
	must(t, err)
	closed(u.create(client.SandboxSpec{Snapshot: "copy"}))

	runSDKAs(u, nil, python(t), "-W", "ignore", "-c", `from langsmith.sandbox import SandboxClient
SandboxClient().create_sandbox(name="from-sdk", proxy_config={"access_control": {"allow_list": []}})`)
	fromSDK, err := u.Sandbox(t.Context(), "from-sdk")
	must(t, err)
	closed(fromSDK)

	c := u.cli()
	contains(t, c.ok("network", "closed", "--sensitive"), "nothing is allowed", "Open access:        no")
	c.ok("network", "closed", "--reset")
	c.ok("network", "closed", "--allow", "")
	closed(sb)
	testenv.Equal(t, "requests", site.took(), nil)
}

// tlsEcho serves a protocol that isn't HTTP, with a CA of its own.
func tlsEcho(t *testing.T, ca *testnet.CA) (port int) {
	listener, port := world.Listen(t)
	config := ca.Serving()
	config.NextProtos = nil
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func(conn net.Conn) {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}(tls.Server(conn, config))
		}
	}()
	return port
}

// gitOverHTTP1 serves an empty repository at /repo, and speaks only HTTP/1.1.
func gitOverHTTP1(t *testing.T) (dir string, port int) {
	git, root := testimage.Program(t, "git"), t.TempDir()
	dir = filepath.Join(root, "repo")
	must(t, exec.Command(git, "init", "--bare", dir).Run())
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=agent"}}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The CGI handler refuses chunks, and git reads to the end without a length.
		r.TransferEncoding = nil
		body, _ := io.ReadAll(r.Body)
		r.Body, r.ContentLength = io.NopCloser(strings.NewReader(string(body))), int64(len(body))
		backend.ServeHTTP(w, r)
	})}
	listener, port := world.Listen(t)
	config := world.Serving()
	config.NextProtos = []string{"http/1.1"}
	go server.Serve(tls.NewListener(listener, config)) //nolint:errcheck // It ends with the test.
	t.Cleanup(func() { _ = server.Close() })
	return dir, port
}

func TestAnAllowListHoldsInsideHTTPSAndProgramsStillWork(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	cdn, pinned, other, ownCA := newSite("cdn"), newSite("pinned"), newSite("other"), testnet.NewCA()
	config := allowList(cdn.name, pinned.name, testnet.PublicIP)
	config.NoProxy = []string{pinned.name, other.name}
	sb := u.create(client.SandboxSpec{ProxyConfig: &config})
	must(t, u.Upload(t.Context(), sb.ID, "/own.pem", strings.NewReader(string(ownCA.PEM)), client.UploadOptions{}))
	try := func(name string, test func(t *testing.T, u *user)) {
		t.Run(name, func(t *testing.T) { test(t, u.in(t)) })
	}

	try("another site's Host", func(t *testing.T, u *user) {
		forged := fmt.Sprintf("-H 'Host: %s' https://%s", other.name, cdn.name)
		for _, way := range []string{forged, "--no-alpn " + forged, fmt.Sprintf("--resolve %s:443:%s https://%[1]s", other.name, testnet.PublicIP)} {
			contains(t, u.curl(sb, way), "rule: name_mismatch")
		}
		contains(t, u.curl(sb, fmt.Sprintf("https://%s https://%s", cdn.name, other.name)), "cdn over HTTP/2.0", "rule: allow_list")
		testenv.Equal(t, "requests to the other site", other.took(), nil)
	})
	try("a host in no_proxy", func(t *testing.T, u *user) {
		contains(t, u.curl(sb, "-v https://"+pinned.name), "pinned over", "issuer: CN="+testnet.CAName)
	})
	try("a database", func(t *testing.T, u *user) {
		const ping = `python3 -c "import socket, ssl
s = ssl.create_default_context(cafile='/own.pem').wrap_socket(socket.create_connection(('%s', %d)), server_hostname='%[1]s')
s.send(b'ping'); print(s.recv(4).decode())"`
		testenv.Equal(t, "the answer", u.sh(sb, fmt.Sprintf(ping, cdn.name, tlsEcho(t, ownCA))), "ping")
	})
	try("a large push to a server with no HTTP/2", func(t *testing.T, u *user) {
		dir, port := gitOverHTTP1(t)
		// With so small a buffer, git repeats a block of every push that it makes over HTTP/2.
		const push = `echo 4096 16384 32768 >/proc/sys/net/ipv4/tcp_wmem && git init -q /tmp/work && cd /tmp/work &&
head -c 3000000 /dev/urandom >noise && git add noise && git -c user.name=a -c user.email=a@a.test commit -qm noise &&
git push -q https://%s:%d/repo HEAD:refs/heads/main && git rev-parse HEAD`
		u.rewire(sb, warren.ProxyConfig{Rules: []warren.ProxyRule{{Name: "git", MatchHosts: []string{cdn.name}}}})
		pushed := u.sh(sb, fmt.Sprintf(push, cdn.name, port))
		stored, err := exec.Command(testimage.Program(t, "git"), "-C", dir, "rev-parse", "main").Output()
		must(t, err)
		testenv.Equal(t, "the commit", strings.TrimSpace(string(stored)), pushed)
	})
	try("browsers and a Java that is installed later", func(t *testing.T, u *user) {
		u.rewire(sb, config)
		contains(t, u.sh(sb, "cat ~/.pki/nssdb/pkcs11.txt /etc/firefox/policies/policies.json; ls /etc/warren/nssdb; echo $JAVA_TOOL_OPTIONS"),
			"/etc/warren/nssdb", "/etc/warren/ca.pem", "cert9.db", "trustStore=/etc/warren/")
	})
}

func TestAMembersPullReachesNoClosedAddress(t *testing.T) {
	t.Parallel()
	n := commonNode(t)
	u := newUser(t, n)
	var calls atomic.Int32
	inner := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		http.NotFound(w, r)
	}))
	defer inner.Close()
	const redirects, delegates = "redirects", "delegates"
	private := newSite("private")
	world.Point(private.name, testnet.PrivateIP)
	listener, err := net.Listen("tcp", testimage.RegistryIP+":0")
	must(t, err)
	// It is on an address that the node has opened, and sends the node to one that it hasn't.
	outer := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, redirects) {
			http.Redirect(w, r, inner.URL, http.StatusFound)
			return
		}
		w.Header().Set("WWW-Authenticate", fmt.Sprintf("Bearer realm=%q", inner.URL))
		w.WriteHeader(http.StatusUnauthorized)
	})}
	go outer.Serve(listener) //nolint:errcheck // It ends with the test.
	defer outer.Close()

	direct := inner.Listener.Addr().String() + "/app:1"
	for i, ref := range []string{direct, private.name + "/app:1", fmt.Sprint(listener.Addr(), "/", redirects), fmt.Sprint(listener.Addr(), "/", delegates)} {
		_, err := u.snapshot(client.SnapshotSpec{Name: fmt.Sprint("image-", i), Image: ref})
		testenv.Fails(t, err, nil, "--private-registry", "rule: private_address")
	}
	testenv.Equal(t, "calls to closed addresses", []int{int(calls.Load()), len(private.took())}, []int{0, 0})

	s, err := n.Admin.CreateSnapshot(t.Context(), client.SnapshotSpec{Name: "on-loopback", Image: direct})
	must(t, err)
	_, err = n.Admin.WaitSnapshot(t.Context(), s.ID, nil)
	testenv.Fails(t, err, nil, "the registry doesn't have it")
	must(t, n.Admin.DeleteSnapshot(t.Context(), s.ID))
}
