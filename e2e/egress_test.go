package e2e

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
	"github.com/warren-sandbox/warren/internal/testnet"
)

// talk is a shell function that says a line to a greeter, and prints what it hears.
const talk = `talk() { (exec 3<>/dev/tcp/$1/$2 && read -r a <&3 && echo hi >&3 && read -r b <&3 && echo "$a, $b") 2>&1; true; }; `

func TestCoreEgressIsTransparentAndTakesNoTricks(t *testing.T) {
	n := commonNode(t)
	u, denied := newUser(t, n), newSite("denied")
	sb := u.create(client.SandboxSpec{ProxyConfig: &warren.ProxyConfig{AccessControl: warren.AccessControl{DenyList: []string{denied.name}}}})
	child := u.fork(sb, 1)[0]
	must(t, u.PauseSandbox(t.Context(), child.ID))
	t.Run("in a new sandbox", func(t *testing.T) { takesNoTricks(t, u.in(t), sb, denied) })
	u.sh(child, "true") // Resumes it.
	n.Signal(syscall.SIGKILL)
	must(t, n.Start(t.Context()))
	t.Run("after a fork, a pause and a restart", func(t *testing.T) { takesNoTricks(t, u.in(t), child, denied) })
}

// takesNoTricks tries every way round the deny list of sb, and changes its resolver and lists.
func takesNoTricks(t *testing.T, u *user, sb warren.Sandbox, denied *site) {
	open, inner, port := newSite("open"), newSite("inner"), greeter(t)
	try := func(name string, test func(t *testing.T, u *user)) {
		t.Run(name, func(t *testing.T) { test(t, u.in(t)) })
	}

	try("public hosts are reached, and their TLS is left alone", func(t *testing.T, u *user) {
		u.sh(sb, "! env | grep -i _proxy")
		contains(t, u.curl(sb, fmt.Sprintf("-v http://%s https://%[1]s", open.name)), "open over HTTP/1.1", "open over HTTP/2.0", "issuer: CN="+testnet.CAName)
		testenv.Equal(t, "raw TCP", u.sh(sb, talk+fmt.Sprint("talk ", open.name, " ", port)), "hello, you said hi")
		u.awaitEvent(sb, "connection.closed", open.name, testnet.PublicIP, fmt.Sprint("Port:", port), "BytesSent:3 ")
		contains(t, u.curl(sb, "https://"+newHostName("missing")), "there is no such host")
	})
	try("a denied name is refused by its rule, and never looked up", func(t *testing.T, u *user) {
		for _, scheme := range []string{"http", "https"} {
			contains(t, u.curl(sb, "-i "+scheme+"://"+denied.name), " 403", "rule: deny_list "+denied.name)
		}
		contains(t, u.sh(sb, talk+fmt.Sprint("talk ", denied.name, " ", port)), "reset by peer")
		u.awaitEvent(sb, "connection.refused", fmt.Sprint("Port:", port), "Rule:deny_list "+denied.name)
		leak := newHostName("leak")
		u.sh(sb, "getent hosts "+leak)
		testenv.Equal(t, "look-ups", []bool{world.Asked(open.name), world.Asked(denied.name), world.Asked(leak)}, []bool{true, false, false})
	})
	try("a forged Host or SNI", func(t *testing.T, u *user) {
		contains(t, u.curl(sb, fmt.Sprintf("http://%s --next -H 'Host: %s' http://%[1]s", open.name, denied.name)), "open over", "rule: name_mismatch")
		contains(t, u.curl(sb, fmt.Sprintf("--connect-to ::%s: https://%s", open.name, denied.name)), "rule: name_mismatch")
	})
	try("a literal address", func(t *testing.T, u *user) {
		contains(t, u.curl(sb, fmt.Sprintf("--resolve %s:443:%s https://%[1]s", denied.name, testnet.PublicIP)), "rule: literal_address")
		contains(t, u.curl(sb, fmt.Sprintf("-H 'Host: %s' http://%s", denied.name, testnet.PublicIP)), "rule: literal_address")
		contains(t, u.sh(sb, talk+fmt.Sprint("talk ", testnet.PublicIP, " ", port)), "reset by peer")
		contains(t, u.curl(sb, "http://192.0.0.1:1025"), "rule: literal_address")
	})
	try("a name that comes to lead somewhere closed", func(t *testing.T, u *user) {
		contains(t, u.curl(sb, inner.name), "inner over")
		api := strings.TrimPrefix(u.node.Endpoint, "http://127.0.0.1")
		for ip, want := range map[string]string{testnet.PrivateIP: "a private address", "127.0.0.1": "a loopback address", testnet.NodeIP: "rule: node_address"} {
			world.Point(inner.name, ip)
			if got := u.curl(sb, fmt.Sprintf("https://%s http://%[1]s%s/healthz", inner.name, api)); strings.Count(got, want) != 2 {
				t.Errorf("%s: got %q, want %q twice", ip, got, want)
			}
		}
		world.Point(inner.name, testnet.OpenedIP)
		contains(t, u.curl(sb, inner.name), "inner over")
		testenv.Equal(t, "requests", inner.took(), []string{"/", "/"})
	})
	try("another resolver, UDP, IPv6 and another address", func(t *testing.T, u *user) {
		var datagrams []net.PacketConn
		must(t, world.Inside(func() error {
			for _, address := range []string{":53", ":4433"} {
				conn, err := net.ListenPacket("udp4", address)
				if err != nil {
					return err
				}
				datagrams = append(datagrams, conn)
				t.Cleanup(func() { _ = conn.Close() })
			}
			return nil
		}))
		for _, option := range []string{"", "options use-vc"} {
			u.sh(sb, fmt.Sprintf(`printf 'nameserver %s\n%s\n' >/etc/resolv.conf`, testnet.PublicIP, option))
			contains(t, u.sh(sb, "getent ahostsv4 "+denied.name), "198.18.")
		}
		must(t, u.Upload(t.Context(), sb.ID, "/tricks.py", strings.NewReader(tricks), client.UploadOptions{}))
		testenv.Equal(t, "outcomes", u.sh(sb, fmt.Sprint("python3 /tricks.py ", testnet.PublicIP, " ", port, " ", testnet.PublicIPv6)), "udp: Connection refused\nipv6: Network is unreachable\nforged: timed out")
		for _, conn := range datagrams {
			raw, err := conn.(*net.UDPConn).SyscallConn()
			must(t, err)
			must(t, raw.Control(func(fd uintptr) {
				if _, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_DONTWAIT); err != syscall.EAGAIN {
					t.Error("a datagram got out")
				}
			}))
		}
	})
	try("a change applies at once, and ends what is open", func(t *testing.T, u *user) {
		s := u.socket(sb, fmt.Sprintf(`{"type":"execute","command":"exec 3<>/dev/tcp/%s/%d; cat <&3 2>&1"}`, open.name, port))
		s.until("stdout")
		u.rewire(sb, warren.ProxyConfig{AccessControl: warren.AccessControl{AllowList: []string{open.name + ":443", fmt.Sprint(testnet.PublicIP, ":", port)}}})
		testenv.Equal(t, "the reader's exit code", s.until("exit").ExitCode, 1)
		contains(t, u.curl(sb, fmt.Sprintf("https://%s http://%[1]s", open.name)), "open over HTTP/2.0", "rule: allow_list")
		testenv.Equal(t, "a listed address", u.sh(sb, talk+fmt.Sprint("talk ", testnet.PublicIP, " ", port)), "hello, you said hi")
	})
	testenv.Equal(t, "requests to the denied host", denied.took(), nil)
}

const tricks = `
import socket, sys
ip, port = sys.argv[1], int(sys.argv[2])
def attempt(name, s, act):
    s.settimeout(3)
    try:
        print(name + ":", act(s))
    except OSError as e:
        print(name + ":", e.strerror or e)
attempt("udp", socket.socket(type=socket.SOCK_DGRAM), lambda s: (s.connect((ip, 4433)), s.send(b"x"), s.recv(1)))
attempt("ipv6", socket.socket(socket.AF_INET6), lambda s: s.connect((sys.argv[3], port)))
attempt("forged", socket.socket(), lambda s: (s.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1), s.bind(("10.99.0.1", 0)), s.connect((ip, port))))
`

func TestCoreCredentialsStayOutsideThroughForkPauseAndRestart(t *testing.T) {
	n := commonNode(t)
	u := newUser(t, n)
	api, other, unbound, denied, port := newSite("api"), newSite("other"), newSite("unbound"), newSite("denied"), greeter(t)
	secret := u.secret("API_TOKEN", api.name)
	const opaque = "an-opaque-value-that-is-never-returned"
	sb := u.create(client.SandboxSpec{ProxyConfig: &warren.ProxyConfig{
		AccessControl: warren.AccessControl{DenyList: []string{denied.name}},
		Rules: []warren.ProxyRule{
			{Name: "login", MatchHosts: []string{api.name}, MatchPaths: []string{"/login"}, BasicAuth: &warren.BasicAuth{Username: "me", Password: warren.ProxyValue{Type: warren.Opaque, Value: opaque}}},
			bearerRule("API_TOKEN", api.name, unbound.name),
		},
	}})
	// A program keeps an address that it has looked up, and a connection that it has made.
	u.sh(sb, fmt.Sprintf(`getent hosts %s %s >/dev/shm/addresses; (exec 3<>/dev/tcp/%[1]s/%[3]d; cat <&3 &>/dev/shm/heard) &>/dev/null & until [ -s /dev/shm/heard ]; do sleep 0.1; done`, other.name, api.name, port))
	holds := func(t *testing.T, sb warren.Sandbox) {
		t.Helper()
		got := u.in(t).curl(sb, fmt.Sprintf(`-i --compressed --resolve %s:443:$(awk 'END {print $1}' /dev/shm/addresses) -H "Authorization: $API_TOKEN" https://%[1]s/gzip https://%s`, api.name, denied.name))
		contains(t, got, "x-echo: Bearer ****", "api over HTTP/2.0 [Bearer "+strings.Repeat("*", len(secret))+"]", "rule: deny_list")
		testenv.Equal(t, "what the server got", api.took(), []string{"/gzip Bearer " + secret})
	}
	const wasReset = "timeout 100 sh -c 'until grep -q reset /dev/shm/heard; do sleep 0.1; done'"

	holds(t, sb)
	testenv.Equal(t, "the placeholder", u.sh(sb, "echo $API_TOKEN"), "placeholder")
	u.awaitEvent(sb, "credential.injected", "Path:/gzip", "Rule:api", "Secrets:[API_TOKEN]")
	t.Run("a secret goes only over TLS, and only to its host", func(t *testing.T) {
		u := u.in(t)
		contains(t, u.curl(sb, fmt.Sprintf("http://%s/plain https://%[1]s/login --location-trusted 'https://%[1]s/redirect?to=https://%s/landed' https://%s", api.name, other.name, unbound.name)),
			"api over HTTP/1.1 []", "[Basic ****", "other over HTTP/2.0 []", "rule: secret API_TOKEN")
		contains(t, u.curl(sb, fmt.Sprintf("-H 'Host: %s' https://%s", other.name, api.name)), "rule: name_mismatch")
		contains(t, u.curl(sb, fmt.Sprintf("--connect-to ::%s: https://%s", other.name, api.name)), "rule: name_mismatch")
		testenv.Equal(t, "requests", [][]string{api.took(), other.took(), unbound.took()},
			[][]string{{"/plain", "/login Basic bWU6YW4tb3BhcXVlLXZhbHVlLXRoYXQtaXMtbmV2ZXItcmV0dXJuZWQ=", "/redirect Bearer " + secret}, {"/landed"}, nil})
	})
	t.Run("in a fork, whose inherited connection is reset", func(t *testing.T) {
		child := u.in(t).fork(sb, 1)[0]
		holds(t, child)
		u.in(t).sh(child, wasReset)
		testenv.Equal(t, "the parent's connection", u.in(t).sh(sb, "cat /dev/shm/heard"), "hello")
		u.in(t).remove(child)
	})
	old := secret
	t.Run("after the node is killed, and the secret rotated", func(t *testing.T) {
		n.Signal(syscall.SIGKILL)
		must(t, n.Start(t.Context()))
		u.in(t).sh(sb, wasReset)
		secret = u.in(t).secret("API_TOKEN", api.name)
		holds(t, sb)
	})
	u.nowhere(sb, old, secret, opaque, "bWU6YW4tb3BhcXVl")
	t.Run("after a pause", func(t *testing.T) { holds(t, sb) })
	must(t, u.DeleteSecret(t.Context(), "API_TOKEN"))
	contains(t, u.curl(sb, "https://"+api.name), "has no secret API_TOKEN")
	for _, kind := range []string{"created", "ready", "paused", "stopped"} {
		u.awaitEvent(sb, "sandbox."+kind)
	}
}

func TestAnImageWithNoCAsGetsThePublicOnesToo(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	image := testimage.Image(t, v1.Config{Env: []string{"REQUESTS_CA_BUNDLE=/own.pem"}}, testimage.Gzip(t, append(testimage.BusyBox(t, "sh", "grep", "wget"), testimage.File("own.pem", "# The image's\n"+string(world.PEM)))...))
	snapshot, err := u.ImportSnapshot(t.Context(), client.ImportSpec{Name: "small"}, bytes.NewReader(testimage.DockerSave(t, map[string]v1.Image{"example.com/small:1": image})))
	must(t, err)
	_, err = u.WaitSnapshot(t.Context(), snapshot.ID, nil)
	must(t, err)
	sb, open := u.create(client.SandboxSpec{Snapshot: snapshot.ID}), newSite("open")
	u.sh(sb, `[ $(grep -c BEGIN $SSL_CERT_FILE) -gt 50 ] && grep -q "The image's" $REQUESTS_CA_BUNDLE`)
	testenv.Equal(t, "the node's CA and the operator's, with the image's and without", u.sh(sb, "grep -hc BEGIN $REQUESTS_CA_BUNDLE $NODE_EXTRA_CA_CERTS"), "3\n2")
	contains(t, u.sh(sb, "wget -qO- http://"+open.name), "open over")
}

func TestEgressGoesThroughTheOperatorsProxyAndIsBounded(t *testing.T) {
	t.Parallel()
	testenv.Assets(t)
	dir, api, open, inner, port := t.TempDir(), newSite("api"), newSite("open"), newSite("inner"), greeter(t)
	address := freeAddress(t)
	// It tunnels to the ports that are listed, as such proxies do.
	must(t, os.WriteFile(filepath.Join(dir, "conf"), fmt.Appendf(nil, "Listen 127.0.0.1\nPort %s\nBasicAuth warren proxypassword\nConnectPort 443\nConnectPort %d\nLogLevel Connect\nLogFile %q\n",
		strings.TrimPrefix(address, "127.0.0.1:"), port, filepath.Join(dir, "proxy.log")), 0o600))
	proxy := exec.Command(testimage.Program(t, "tinyproxy"), "-d", "-c", filepath.Join(dir, "conf"))
	must(t, proxy.Start())
	t.Cleanup(func() { _, _ = proxy.Process.Kill(), proxy.Wait() })
	world.Point(inner.name, testnet.PrivateIP)

	n := ownNode(t, t.TempDir(), "--egress-proxy", "http://warren:proxypassword@"+address, "--egress-max-connections", "4")
	must(t, n.AwaitReady(t.Context()))
	u := newUser(t, n)
	secret := u.secret("API_TOKEN", api.name)
	sb := u.create(client.SandboxSpec{ProxyConfig: &warren.ProxyConfig{Rules: []warren.ProxyRule{bearerRule("API_TOKEN", api.name)}}})
	contains(t, u.curl(sb, fmt.Sprintf("http://%s/a https://%[1]s https://%s https://%s http://%[3]s", open.name, api.name, inner.name)),
		"open over HTTP/1.1 []", "open over HTTP/2.0", "api over HTTP/2.0 [Bearer ****", "rule: private_address")
	testenv.Equal(t, "requests", [][]string{api.took(), inner.took()}, [][]string{{"/ Bearer " + secret}, nil})
	got := u.sh(sb, fmt.Sprintf(`for fd in 3 4 5 6 7; do eval "exec $fd<>/dev/tcp/%s/%d" && read -r line <&$fd && echo $line; done 2>&1; true`, open.name, port))
	if strings.Count(got, "hello") != 4 || !strings.Contains(got, "reset by peer") {
		t.Errorf("five connections got %q, want four greetings and a reset", got)
	}
	u.awaitEvent(sb, "connection.refused", "Rule:connection_limit")
	log, err := os.ReadFile(filepath.Join(dir, "proxy.log"))
	must(t, err)
	contains(t, string(log), "GET http://"+open.name+"/a", "CONNECT "+open.name+":443", "CONNECT "+api.name+":443")
	if strings.Contains(n.Log()+u.expect("GET", "/v1/events", "", http.StatusOK).body, "proxypassword") {
		t.Error("the proxy's password is given away")
	}

	must(t, n.Restart(t.Context(), "--no-egress"))
	contains(t, u.curl(sb, open.name), "rule: no_egress")
}
