package e2e

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testnet"
	"github.com/warren-sandbox/warren/node/ownfs"
)

// fleet is a cluster whose nodes each have a network namespace, or for the lab share loopback.
type fleet struct {
	t     *testing.T
	lan   *testnet.LAN
	nodes []*member
	args  []string
	// bin, if it is set, has the programs that new nodes run.
	bin string
}

type member struct {
	*nodeproc.Node
	testnet.Machine
	name string
}

func newFleet(t *testing.T, args ...string) *fleet {
	testenv.Assets(t)
	f := &fleet{t: t, lan: testnet.NewLAN(t)}
	f.args = slices.Concat(small, []string{"--allow-plain-http", "--egress-allow-private", f.lan.IP}, args)
	return f
}

// describe returns a node that has not started.
func (f *fleet) describe(name string, args ...string) *member {
	m := &member{Node: describeNode(f.t, f.t.TempDir(), slices.Concat(f.args, []string{"--name", name}, args)...), name: name}
	m.Bin = cmp.Or(f.bin, m.Bin)
	if f.lan != nil {
		m.Machine = f.lan.Add()
		world.Resolve(f.t, m.Namespace)
		m.Inside, m.Endpoint = m.Machine.Inside, "http://"+m.IP+":7700"
	}
	f.nodes = append(f.nodes, m)
	f.t.Cleanup(func() {
		if m.powerOff(); f.t.Failed() {
			f.t.Logf("node %s:\n%s", name, m.Log())
		}
		must(f.t, ownfs.Unmount(m.DataDir()))
	})
	return m
}

// add starts the first node, or has one join.
func (f *fleet) add(name string, args ...string) *member {
	f.t.Helper()
	if i := slices.IndexFunc(f.nodes, func(m *member) bool { return !m.Exited() }); i >= 0 {
		args = append(args, "--join", f.nodes[i].admin(f.t).cli().ok("cluster", "token"))
	}
	m := f.describe(name, args...)
	must(f.t, m.Start(f.t.Context()))
	return m
}

func (f *fleet) three() (a, b, c *member) {
	a, b, c = f.add("a"), f.add("b"), f.add("c")
	f.settle()
	return a, b, c
}

// settle waits until every node that runs sees those as ready, and the right number of them vote.
func (f *fleet) settle() {
	f.t.Helper()
	running := slices.DeleteFunc(slices.Clone(f.nodes), (*member).Exited)
	for _, m := range running {
		must(f.t, m.AwaitReady(f.t.Context()))
	}
	for _, m := range running {
		testenv.Eventually(f.t, "node "+m.name+" sees the others", func() bool {
			nodes, err := m.Admin.Nodes(f.t.Context())
			ready, voters := 0, 0
			for _, n := range nodes {
				if n.Status == warren.NodeReady {
					ready++
				}
				if n.Voter {
					voters++
				}
			}
			return err == nil && ready == len(running) && voters == len(nodes)-(len(nodes)+1)%2
		})
	}
}

// roles returns the leader, and then the other nodes that run.
func (f *fleet) roles() (nodes []*member) {
	f.t.Helper()
	nodes = slices.DeleteFunc(slices.Clone(f.nodes), (*member).Exited)
	testenv.Eventually(f.t, "there is a leader", func() bool {
		return slices.ContainsFunc(nodes, func(m *member) bool {
			self, _ := m.Admin.Node(f.t.Context(), m.name)
			if i := slices.Index(nodes, m); self.Leader {
				nodes[0], nodes[i] = nodes[i], nodes[0]
			}
			return self.Leader
		})
	})
	return nodes
}

func (f *fleet) named(name string) *member {
	return f.nodes[slices.IndexFunc(f.nodes, func(m *member) bool { return m.name == name })]
}

// isolate cuts a node off from the others, and from nothing else.
func (f *fleet) isolate(m *member) (heal func()) {
	var others []string
	for _, other := range f.nodes {
		if other != m {
			others = append(others, other.IP)
		}
	}
	must(f.t, m.CutOff(others...))
	return func() { must(f.t, m.CutOff()) }
}

func (f *fleet) machines() (count int) {
	for _, m := range f.nodes {
		count += len(hypervisors(m.Node))
	}
	return count
}

// powerOff ends the node and its machines, as the loss of its host would.
func (m *member) powerOff() {
	if !m.Exited() {
		m.Signal(syscall.SIGKILL)
	}
	for left := hypervisors(m.Node); len(left) > 0; left = hypervisors(m.Node) {
		pid, _ := strconv.Atoi(filepath.Base(left[0]))
		_ = syscall.Kill(pid, syscall.SIGKILL)
		time.Sleep(10 * time.Millisecond)
	}
	for _, group := range cgroups(m.Node) {
		for tries := 0; errors.Is(os.Remove(group), syscall.EBUSY) && tries < 500; tries++ {
			time.Sleep(10 * time.Millisecond)
		}
		_ = os.Remove(filepath.Dir(group))
	}
}

// destroy is powerOff that takes the data directory too.
func (m *member) destroy(t *testing.T) {
	m.powerOff()
	must(t, ownfs.Unmount(m.DataDir()))
	must(t, os.RemoveAll(m.DataDir()))
}

func (m *member) admin(t *testing.T) *user {
	return &user{Client: m.Admin, t: t, node: m.Node, name: "admin", key: m.AdminKey}
}

func (m *member) awaitStatus(t *testing.T, name string, status warren.NodeStatus) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint("node ", name, " is ", status), func() bool {
		n, _ := m.Admin.Node(t.Context(), name)
		return n.Status == status
	})
}

// metric reads one of a node's.
func (m *member) metric(t *testing.T, name string) float64 {
	t.Helper()
	_, rest, _ := strings.Cut(m.admin(t).call("GET", "/metrics", "").body, "\n"+name+" ")
	var value float64
	_, err := fmt.Sscan(rest, &value)
	must(t, err)
	return value
}

// via returns the same user, calling another node.
func (u user) via(m *member) *user {
	var err error
	u.node = m.Node
	u.Client, err = client.New(client.Config{Endpoint: m.Endpoint, APIKey: u.key})
	must(u.t, err)
	return &u
}

func (u *user) look(sb warren.Sandbox) warren.Sandbox {
	u.t.Helper()
	now, err := u.Sandbox(u.t.Context(), sb.ID)
	must(u.t, err)
	return now
}

func (u *user) await(sb warren.Sandbox, what string, holds func(warren.Sandbox) bool) warren.Sandbox {
	u.t.Helper()
	testenv.Eventually(u.t, what, func() bool {
		sb = u.look(sb)
		return holds(sb)
	})
	return sb
}

// shelve pauses a sandbox, and waits for its copies.
func (u *user) shelve(sb warren.Sandbox) warren.Sandbox {
	u.t.Helper()
	must(u.t, u.PauseSandbox(u.t.Context(), sb.ID))
	return u.replicated(sb)
}

func (u *user) replicated(sb warren.Sandbox) warren.Sandbox {
	u.t.Helper()
	ctx, cancel := context.WithTimeout(u.t.Context(), 15*time.Minute)
	defer cancel()
	sb, err := u.WaitSandboxReplicated(ctx, sb.ID)
	must(u.t, err)
	return sb
}

// remember starts a process that has a secret only in its memory, and puts another on the disk.
// recall says whether both are still there.
func (u *user) remember(sb warren.Sandbox) (recall func(*user)) {
	u.t.Helper()
	inMemory, onDisk := rand.Text(), rand.Text()
	pid := u.sh(sb, fmt.Sprintf(`echo %s > /kept; mkfifo /run/ask; (s=%s; while :; do echo $s > /run/ask; sleep 0.1; done) &>/dev/null & echo $!`, onDisk, inMemory))
	return func(u *user) {
		u.t.Helper()
		testenv.Equal(u.t, "its memory and disk", u.sh(sb, "kill -0 "+pid+" && head -1 /run/ask && cat /kept"), inMemory+"\n"+onDisk)
	}
}

// witness is a server on the LAN that notes the path of each request, and where it came from.
type witness struct {
	url  string
	mu   sync.Mutex
	seen []string
}

func (f *fleet) witness() *witness {
	w := &witness{}
	listener, err := net.Listen("tcp", f.lan.IP+":0")
	must(f.t, err)
	f.t.Cleanup(func() { _ = listener.Close() })
	name := newHostName("witness")
	world.Point(name, f.lan.IP)
	w.url = fmt.Sprintf("http://%s:%d", name, listener.Addr().(*net.TCPAddr).Port)
	go http.Serve(listener, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { //nolint:errcheck // It ends with the test.
		from, _, _ := net.SplitHostPort(r.RemoteAddr)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.seen = append(w.seen, r.URL.Path+" "+from)
	}))
	return w
}

// callers lists the addresses that a path was asked for from, in order and with no repeats in a row.
func (w *witness) callers(path string) (from []string, count int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, line := range w.seen {
		if ip, ok := strings.CutPrefix(line, path+" "); ok {
			from = append(from, ip)
		}
	}
	return slices.Compact(slices.Clone(from)), len(from)
}

// vault gives a user a secret, and starts a server on the LAN that says whether it was sent that.
func (f *fleet) vault(u *user) (url, token string, login *warren.ProxyConfig) {
	name := newHostName("vault")
	world.Point(name, f.lan.IP)
	token = u.secret("TOKEN", name)
	listener, err := tls.Listen("tcp", f.lan.IP+":0", world.Serving())
	must(f.t, err)
	f.t.Cleanup(func() { _ = listener.Close() })
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:errcheck // It ends with the test.
		fmt.Fprint(w, "let in: ", r.Header.Get("Authorization") == "Bearer "+token)
	}))
	return fmt.Sprintf("https://%s:%d", name, listener.Addr().(*net.TCPAddr).Port), token, &warren.ProxyConfig{Rules: []warren.ProxyRule{bearerRule("TOKEN", name)}}
}
