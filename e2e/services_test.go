package e2e

import (
	"bufio"
	"bytes"
	"crypto/md5"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// servers listens only on loopback: HTTP on 8000, and on IPv6's 7000 a server that
// answers with the checksum of all that it is sent. That on 7002 resets, or ends its
// side and is slow to read.
const servers = `
import hashlib, http.server, os, socket, threading, time
class Web(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def log_message(self, *_): pass
    def reply(self, body):
        self.send_response(200); self.send_header("Content-Length", len(body)); self.end_headers(); self.wfile.write(body)
    def do_POST(self):
        self.reply(self.rfile.read(int(self.headers["Content-Length"])))
    def do_GET(self):
        if self.path == "/events":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: first\n"); time.sleep(1000)
        elif self.headers["Upgrade"] or self.path == "/unasked":
            self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
            for line in self.rfile: self.wfile.write(line.upper())
        else:
            self.reply(f"{os.getpid()} {os.uname().nodename} {self.path}\n{self.headers}".encode())
def sums(listener):
    while True:
        with listener.accept()[0] as c: c.sendall(hashlib.md5(c.makefile("rb").read()).hexdigest().encode())
def slow(listener):
    while True:
        with listener.accept()[0] as c:
            if c.recv(1) == b"r":
                c.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0"); continue
            c.shutdown(socket.SHUT_WR); time.sleep(11)
            got = len(c.makefile("rb").read())
            open("/run/got", "w").write(str(got))
threading.Thread(target=slow, args=[socket.create_server(("127.0.0.1", 7002))]).start()
threading.Thread(target=sums, args=[socket.create_server(("::1", 7000), family=socket.AF_INET6)]).start()
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Web)
open("/run/listening", "w")
server.serve_forever()
`

// serve returns the process id of the servers.
func (u *user) serve(sb warren.Sandbox) string {
	u.t.Helper()
	must(u.t, u.Upload(u.t.Context(), sb.ID, "/servers.py", strings.NewReader(servers), client.UploadOptions{}))
	return u.sh(sb, "python3 /servers.py &>/dev/null & until [ -e /run/listening ]; do sleep 0.2; done; echo $!")
}

func (u *user) serviceURL(sb warren.Sandbox, port int) warren.ServiceURL {
	u.t.Helper()
	made, err := u.CreateServiceURL(u.t.Context(), sb.ID, client.ServiceSpec{Port: port})
	must(u.t, err)
	return made
}

// visit makes a request with a service's token and no key. Its body is closed with the test.
func visit(t *testing.T, s warren.ServiceURL, method, path string, body io.Reader, headers ...string) (int, io.ReadCloser) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, s.URL+path, body)
	must(t, err)
	req.Header.Set(warren.ServiceTokenHeader, s.Token)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	must(t, err)
	t.Cleanup(func() { _ = resp.Body.Close() })
	return resp.StatusCode, resp.Body
}

func page(t *testing.T, s warren.ServiceURL, path string, headers ...string) string {
	t.Helper()
	status, body := visit(t, s, "GET", path, nil, headers...)
	text, err := io.ReadAll(body)
	must(t, err)
	return fmt.Sprint(status, " ", string(text))
}

func TestCoreServicesAreReachedByTokenAndByTunnel(t *testing.T) {
	n := commonNode(t)
	u := newUser(t, n)
	sb := u.create(client.SandboxSpec{Name: "web"})
	pid, web := u.serve(sb), u.serviceURL(sb, 8000)
	large := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)

	t.Run("a request reaches loopback without its token", func(t *testing.T) {
		got := page(t, web, "a/b?c=d")
		contains(t, got, "200 "+pid+" web /a/b?c=d", "Host: localhost:8000")
		testenv.Equal(t, "the token was seen", strings.Contains(got, web.Token), false)
		contains(t, page(t, warren.ServiceURL{URL: web.URL}, ""), "401 ", "needs a token")
		contains(t, page(t, u.in(t).serviceURL(sb, 8001), ""), "502 ", "nothing in the sandbox is listening on port 8001")
		_, body := visit(t, web, "POST", "", bytes.NewReader(large))
		echoed, err := io.ReadAll(body)
		must(t, err)
		testenv.Equal(t, "a large body", md5.Sum(echoed), md5.Sum(large))
	})

	t.Run("what goes wrong holds nothing open", func(t *testing.T) {
		// The test of idleness below would see one that kept the sandbox awake.
		contains(t, page(t, web, "unasked"), "502 ")
		status, _ := visit(t, u.in(t).serviceURL(sb, 8001), "POST", "", bytes.NewReader(large[:100<<10]))
		testenv.Equal(t, "a body that nothing reads", []any{status, page(t, web, "")[:3], strings.Contains(n.Log(), "panic serving")}, []any{502, "200", false})
	})

	t.Run("a tunnel passes on a reset, and all that a slow server is sent", func(t *testing.T) {
		conn, err := u.DialPort(t.Context(), sb.ID, 7002)
		must(t, err)
		_, _ = conn.Write([]byte("r"))
		_, err = io.ReadAll(conn)
		fails(t, err, nil, "reset")
		_ = conn.Close()

		conn, err = u.DialPort(t.Context(), sb.ID, 7002)
		must(t, err)
		_, err = conn.Write(make([]byte, 1+3_000_000))
		must(t, errors.Join(err, conn.Close()))
		testenv.Equal(t, "bytes", u.in(t).sh(sb, "for i in $(seq 300); do [ -s /run/got ] && break; sleep 0.3; done; cat /run/got"), "3000000")
	})

	t.Run("streams and upgrades pass at once, and end at a revocation", func(t *testing.T) {
		_, events := visit(t, web, "GET", "events", nil)
		status, socket := visit(t, web, "GET", "", nil, "Connection", "Upgrade", "Upgrade", "websocket")
		testenv.Equal(t, "the upgrade", status, 101)
		_, err := io.WriteString(socket.(io.Writer), "data: first\n")
		must(t, err)
		for stream, want := range map[io.Reader]string{events: "data: first\n", socket: "DATA: FIRST\n"} {
			line, _ := bufio.NewReader(stream).ReadString('\n')
			testenv.Equal(t, "the first line", line, want)
		}
		must(t, u.RevokeServiceURLs(t.Context(), sb.ID, 8000))
		rest, _ := io.ReadAll(io.MultiReader(socket, events))
		testenv.Equal(t, "the rest", string(rest), "")
		contains(t, page(t, web, ""), "401 ", "revoked")
		web = u.in(t).serviceURL(sb, 8000)
	})

	t.Run("port-forward carries TCP, and each direction's end", func(t *testing.T) {
		cmd := exec.CommandContext(t.Context(), filepath.Join(testenv.Bin(t), "warren"), "port-forward", "web", "0:7000")
		cmd.Env = u.in(t).cli().env
		stdout, err := cmd.StdoutPipe()
		must(t, errors.Join(err, cmd.Start()))
		defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
		var address string
		_, err = fmt.Fscan(stdout, &address)
		must(t, err)
		conn, err := net.Dial("tcp", address)
		must(t, err)
		defer conn.Close()
		_, err = conn.Write(large)
		must(t, errors.Join(err, conn.(*net.TCPConn).CloseWrite()))
		sum, err := io.ReadAll(conn)
		must(t, err)
		testenv.Equal(t, "the checksum", string(sum), fmt.Sprintf("%x", md5.Sum(large)))
		_, err = u.DialPort(t.Context(), sb.ID, 7001)
		fails(t, err, warren.ErrUnavailable, "port 7001")
	})

	t.Run("a download link gives one file, which can't run as a page", func(t *testing.T) {
		u := u.in(t)
		u.sh(sb, "echo '<h1>report</h1>' >/report.html")
		link := u.cli().ok("url", "download", "web", "/report.html", "--type", "text/html", "--inline")
		anyone := &user{t: t, node: n}
		r := anyone.call("GET", strings.TrimPrefix(link, n.Endpoint)+"&path=/etc/passwd", "", "Range", "bytes=4-9")
		testenv.Equal(t, "the reply", []any{r.status, r.body, r.header.Get("Content-Type")}, []any{206, "report", "text/html"})
		contains(t, r.header.Get("Content-Security-Policy")+r.header.Get("Content-Disposition"), "sandbox;", "inline")
	})

	t.Run("a fork has the server and none of the tokens", func(t *testing.T) {
		u := u.in(t)
		child := u.fork(sb, 1)[0]
		contains(t, page(t, warren.ServiceURL{URL: strings.Replace(web.URL, sb.ID, child.ID, 1), Token: web.Token}, ""), "403 ")
		services, err := u.Services(t.Context(), child.ID)
		must(t, err)
		testenv.Equal(t, "its services", len(services), 0)
		contains(t, page(t, u.serviceURL(child, 8000), ""), "200 "+pid+" "+child.Name)
		u.remove(child)
	})

	t.Run("traffic is activity, an idle server is paused, and a request wakes it after a restart", func(t *testing.T) {
		u := u.in(t)
		_, events := visit(t, web, "GET", "events", nil)
		other := u.create(client.SandboxSpec{IdleTTLSeconds: new(3)})
		_, err := u.UpdateSandbox(t.Context(), sb.ID, client.SandboxUpdate{IdleTTLSeconds: new(1)})
		must(t, err)
		testenv.Eventually(t, "one with no traffic has stopped", func() bool { return u.status(other) == warren.SandboxStopped })
		testenv.Equal(t, "with a stream open", u.status(sb), warren.SandboxReady)
		must(t, events.Close())
		testenv.Eventually(t, "it is paused", func() bool { return u.paused(sb) })
		n.Signal(syscall.SIGKILL)
		must(t, n.Start(t.Context()))
		contains(t, page(t, web, ""), "200 "+pid+" web")
	})
}
