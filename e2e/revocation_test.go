package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// anotherKey returns the same user with a new key, and that key's id.
func (u user) anotherKey() (*user, string) {
	u.t.Helper()
	key, err := u.node.Admin.CreateKey(u.t.Context(), client.KeySpec{User: u.name})
	must(u.t, err)
	u.key = key.Secret
	u.Client, err = client.New(client.Config{Endpoint: u.node.Endpoint, APIKey: u.key})
	must(u.t, err)
	return &u, key.ID
}

// openings are requests that would last, by name.
type openings struct {
	t     *testing.T
	ended map[string]chan struct{}
}

func (o openings) add(name string, untilItEnds func()) {
	ended := make(chan struct{})
	o.ended[name] = ended
	go func() {
		defer close(ended)
		untilItEnds()
	}()
}

func (o openings) addStream(name string, stream io.Reader) {
	o.add(name, func() {
		for buffer := make([]byte, 256<<10); ; time.Sleep(10 * time.Millisecond) {
			if _, err := stream.Read(buffer); err != nil {
				return
			}
		}
	})
}

func (o openings) stillOpen() {
	o.t.Helper()
	for name, ended := range o.ended {
		select {
		case <-ended:
			o.t.Errorf("%s ended too soon", name)
		default:
		}
	}
}

// awaitEnd gives up well before any of them would time out by itself.
func (o openings) awaitEnd() {
	o.t.Helper()
	began := time.Now()
	ctx, cancel := context.WithTimeout(o.t.Context(), 20*time.Second)
	defer cancel()
	var waits sync.WaitGroup
	for name, ended := range o.ended {
		waits.Go(func() {
			select {
			case <-ended:
			case <-ctx.Done():
				o.t.Errorf("%s is still open", name)
			}
		})
	}
	waits.Wait()
	o.t.Log("the wait for them to end took", time.Since(began))
}

// openEverything starts one of each kind of request to a sandbox that runs [servers].
func (u *user) openEverything(sb warren.Sandbox) openings {
	t, o := u.t, openings{u.t, map[string]chan struct{}{}}
	t.Helper()
	sb = u.look(sb)
	u.sh(sb, "truncate -s 100G /huge; rm -f /run/began-*")
	send := func(method, url string, body io.Reader, contentType string) (*http.Response, error) {
		req, err := http.NewRequestWithContext(t.Context(), method, url, body)
		if err != nil {
			return nil, err
		}
		req.Header = http.Header{"X-Api-Key": {u.key}, "Content-Type": {contentType}, "Accept": {"application/json, text/event-stream"}}
		return http.DefaultClient.Do(req)
	}
	request := func(name, method, url string, body io.Reader, contentType string) {
		o.add(name, func() {
			if resp, err := send(method, url, body, contentType); err == nil {
				_, _ = io.Copy(io.Discard, resp.Body)
				_ = resp.Body.Close()
			}
		})
	}
	post := func(name, url, body string) { request(name, "POST", url, strings.NewReader(body), "application/json") }

	post("a command", sb.DataplaneURL+"/execute", `{"timeout":0,"command":"echo $$ >/run/began-command; exec sleep 1000"}`)
	post("a stream", sb.DataplaneURL+"/execute/stream/start", `{"timeout_seconds":0,"command":"touch /run/began-stream; sleep 1000"}`)
	post("an MCP call", u.node.Endpoint+"/mcp", fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"run_command",
		"arguments":{"sandbox":%q,"timeout_seconds":600,"command":"touch /run/began-mcp; sleep 1000"}}}`, sb.ID))
	u.sh(sb, "cd /run; until [ -e began-command -a -e began-stream -a -e began-mcp ]; do sleep 0.2; done")

	link, err := u.CreateDownloadURL(t.Context(), sb.ID, client.DownloadSpec{Path: "/huge"})
	must(t, err)
	for name, url := range map[string]string{"a download": sb.DataplaneURL + "/download?path=/huge", "a download by a link": link.URL} {
		resp, err := send("GET", url, nil, "")
		must(t, err)
		t.Cleanup(func() { _ = resp.Body.Close() })
		testenv.Equal(t, name, resp.StatusCode, 200)
		o.addStream(name, resp.Body)
	}
	const form = "--b\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n"
	endless := io.MultiReader(strings.NewReader(form), trickle{})
	request("an upload", "POST", sb.DataplaneURL+"/upload?path=/run/upload", endless, "multipart/form-data; boundary=b")
	request("a long poll", "GET", u.node.Endpoint+"/v1/events?type=secret&cursor=oldest&wait_seconds=60", nil, "")

	web := u.serviceURL(sb, 8000)
	_, events := visit(t, web, "GET", "events", nil)
	o.addStream("a service's stream", events)
	_, upgraded := visit(t, web, "GET", "", nil, "Connection", "Upgrade", "Upgrade", "websocket")
	o.addStream("a service's WebSocket", upgraded)
	tunnel, err := u.DialPort(t.Context(), sb.ID, 8000)
	must(t, err)
	t.Cleanup(func() { _ = tunnel.Close() })
	o.addStream("a tunnel", tunnel)

	shell := u.socket(sb, `{"type":"execute","timeout_seconds":0,"pty":true}`)
	shell.until("started")
	for name, s := range map[string]*socket{"a shell": shell, "an idle WebSocket": u.socket(sb)} {
		o.add(name, func() {
			for err := error(nil); err == nil; {
				_, _, err = s.conn.Read(t.Context())
			}
		})
	}
	return o
}

// trickle is a body that never ends.
type trickle struct{}

func (trickle) Read(p []byte) (int, error) {
	time.Sleep(50 * time.Millisecond)
	return copy(p, make([]byte, 4<<10)), nil
}

func TestRevokingAKeyEndsAllThatItOpened(t *testing.T) {
	t.Parallel()
	n := commonNode(t)
	u := newUser(t, n)
	lost, id := u.anotherKey()
	sb := u.create(client.SandboxSpec{})
	u.serve(sb)
	job := lost.socket(sb, `{"type":"execute","command_id":"job","timeout_seconds":0,"command":"read -r x; echo $x"}`)
	job.until("started")
	theirs, ours := lost.serviceURL(sb, 8000), u.serviceURL(sb, 8000)
	open := lost.openEverything(sb)
	open.stillOpen()

	must(t, n.Admin.RevokeKey(t.Context(), id))
	open.awaitEnd()
	testenv.Equal(t, "the two keys' tokens", []string{page(t, theirs, "")[:3], page(t, ours, "")[:3]}, []string{"401", "200"})
	if t.Failed() {
		return
	}
	contains(t, job.until("error").Error, "key has been revoked")
	// Nobody could take up the plain command again, so it is killed. A streamed one waits for the user's other keys.
	u.sh(sb, "timeout 50 sh -c 'while [ -e /proc/$(cat /run/began-command) ]; do sleep 0.1; done' && [ ! -e /run/upload ]")
	again := u.socket(sb, `{"type":"reconnect","command_id":"job"}`, `{"type":"input","data":"kept\n"}`)
	again.until("exit")
	testenv.Equal(t, "the job's output", again.stdout.String(), "kept\n")
}

func TestLongRevocationReachesEveryNode(t *testing.T) {
	f := newFleet(t)
	f.three()
	nodes := f.roles()
	leader, owner, entry := nodes[0], nodes[1], nodes[2]
	u := newUser(t, leader.Node)
	sb := u.create(client.SandboxSpec{Node: owner.name})
	u.serve(sb)

	t.Run("a body that is too large is refused through a relay", func(t *testing.T) {
		sendTooMuch(u.in(t).via(entry), sb)
	})

	t.Run("a sealed cookie works through every node, until its key is revoked", func(t *testing.T) {
		lost, id := u.in(t).anotherKey()
		link, err := url.Parse(lost.serviceURL(sb, 8000).BrowserURL)
		must(t, err)
		browse := func(m *member, path, cookie string) (status int, newCookie string) {
			req, err := http.NewRequestWithContext(t.Context(), "GET", m.Endpoint+path, nil)
			must(t, err)
			req.Host = link.Host
			req.Header.Set("Cookie", cookie)
			resp, err := http.DefaultTransport.RoundTrip(req)
			must(t, err)
			must(t, resp.Body.Close())
			newCookie, _, _ = strings.Cut(resp.Header.Get("Set-Cookie"), ";")
			return resp.StatusCode, newCookie
		}
		_, cookie := browse(leader, link.RequestURI(), "")
		statuses := func() (all []int) {
			for _, m := range nodes {
				status, _ := browse(m, "/", cookie)
				all = append(all, status)
			}
			return all
		}
		testenv.Equal(t, "before", statuses(), []int{200, 200, 200})
		must(t, leader.Admin.RevokeKey(t.Context(), id))
		testenv.Equal(t, "after", statuses(), []int{401, 401, 401})
	})

	t.Run("relayed requests end", func(t *testing.T) {
		lost, id := u.in(t).anotherKey()
		open := lost.via(entry).openEverything(sb)
		open.stillOpen()
		must(t, leader.Admin.RevokeKey(t.Context(), id))
		open.awaitEnd()
	})

	t.Run("a node that is cut off", func(t *testing.T) {
		u := u.in(t)
		local, localID := u.anotherKey()
		remote, remoteID := u.anotherKey()
		bystander, bystanderID := u.anotherKey()
		local, remote = local.via(owner), remote.via(owner)
		token := local.serviceURL(sb, 8000)
		shell := func(u *user) openings {
			s := u.socket(u.look(sb), `{"type":"execute","timeout_seconds":0,"command":"sleep 1000"}`)
			s.until("started")
			o := openings{t, map[string]chan struct{}{}}
			o.add("a shell", func() { _, _, _ = s.conn.Read(t.Context()) })
			return o
		}
		localShell, remoteShell := shell(local), shell(remote)
		heal := f.isolate(owner)

		must(t, leader.Admin.RevokeKey(t.Context(), remoteID))
		owner.admin(t).expect("DELETE", "/v1/keys/"+localID, "", 503, "has shut the key out")
		localShell.awaitEnd()
		local.expect("GET", "/v1/whoami", "", 401)
		contains(t, page(t, token, ""), "401 ")
		testenv.Equal(t, "a command with a good key", u.via(owner).sh(sb, "echo usable"), "usable")
		remote.expect("DELETE", "/v1/keys/"+bystanderID, "", 503, "has shut the key out")

		heal()
		f.settle()
		remoteShell.awaitEnd()
		testenv.Eventually(t, "its revocation counts everywhere", func() bool {
			return local.via(entry).call("GET", "/v1/whoami", "").status == 401
		})
		testenv.Eventually(t, "that which a revoked key asked for is dropped", func() bool {
			return bystander.via(owner).call("GET", "/v1/whoami", "").status == 200
		})
	})
}

func TestUpgradeKeepsTokensUntilAKeyThatMayHaveMadeThemIsRevoked(t *testing.T) {
	old := os.Getenv("WARREN_TEST_OLD_BIN")
	if old == "" {
		t.Skip("needs WARREN_TEST_OLD_BIN; run `sudo make test-upgrade FROM=REVISION`")
	}
	n := describeNode(t, t.TempDir(), small...)
	n.Bin = old
	t.Cleanup(func() { must(t, n.Close()) })
	must(t, n.Start(t.Context()))
	must(t, n.AwaitReady(t.Context()))
	u := newUser(t, n)
	maker, makerID := u.anotherKey()
	sb := u.create(client.SandboxSpec{})
	u.serve(sb)
	web := maker.serviceURL(sb, 8000)
	link, err := maker.CreateDownloadURL(t.Context(), sb.ID, client.DownloadSpec{Path: "/servers.py"})
	must(t, err)
	statuses := func() []string {
		download := (&user{t: t, node: n}).call("GET", strings.TrimPrefix(link.URL, n.Endpoint), "")
		return []string{page(t, web, "")[:3], fmt.Sprint(download.status)}
	}

	n.Bin = testenv.Bin(t)
	must(t, n.Restart(t.Context()))
	_, laterID := u.anotherKey()
	must(t, n.Admin.RevokeKey(t.Context(), laterID))
	testenv.Equal(t, "after the upgrade, and a later key's revocation", statuses(), []string{"200", "200"})
	fresh := u.serviceURL(sb, 8000)
	must(t, n.Admin.RevokeKey(t.Context(), makerID))
	testenv.Equal(t, "after their key's", statuses(), []string{"401", "401"})
	contains(t, page(t, fresh, ""), "200 ")
}
