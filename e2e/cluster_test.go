package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/testenv"
)

const haproxyConfig = `
defaults
  mode http
  timeout connect 2s
  timeout client 5m
  timeout server 5m
  timeout tunnel 1h
  retries 3
  option redispatch 1
frontend warren
  bind 127.0.0.1:%d ssl crt %s
  default_backend nodes
backend nodes
  balance first
  option httpchk GET /readyz
  default-server check inter 1s fall 2 maxconn 1000
`

// haproxy terminates TLS, and sends everything to the first of the nodes that is up.
func haproxy(t *testing.T, port int, nodes ...*member) {
	dir := t.TempDir()
	config := fmt.Sprintf(haproxyConfig, port, filepath.Join(dir, "server.pem"))
	for _, m := range nodes {
		config += fmt.Sprintf("  server %s %s:7700\n", m.name, m.IP)
	}
	must(t, os.WriteFile(filepath.Join(dir, "server.pem"), world.ServerPEM("warren.test", "*.boxes.test"), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o600))
	cmd := exec.CommandContext(t.Context(), "haproxy", "-db", "-f", filepath.Join(dir, "config"))
	cmd.Stderr = t.Output()
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	testenv.Eventually(t, "HAProxy listens", func() bool {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
		return err == nil && conn.Close() == nil
	})
}

func TestClusterGrowsFromOneNodeAndServesThroughAny(t *testing.T) {
	t.Parallel()
	ctx, f := t.Context(), newFleet(t)
	a := f.add("a", "--node-label", "zone=east")
	must(t, a.AwaitReady(ctx))
	u := newUser(t, a.Node)
	vault, _, login := f.vault(u)
	old := u.create(client.SandboxSpec{ProxyConfig: login})
	recall := u.remember(old)
	must(t, u.PauseSandbox(ctx, old.ID))

	b, c := f.add("b", "--node-label", "zone=west"), f.add("c", "--node-label", "zone=west", "--cpu-overcommit", fmt.Sprint(1.5/float64(runtime.NumCPU())))
	f.settle()
	contains(t, b.admin(t).cli().ok("node", "ls", "--roles"), "leader", "voter", c.IP+":7701", "zone=east")

	t.Run("what the lone node had is copied, and works on another", func(t *testing.T) {
		u := u.in(t).via(b)
		testenv.Equal(t, "copies", u.replicated(old).Replicas, 2)
		u.cli().ok("move", old.Name, "--node", "b")
		recall(u.via(c))
		testenv.Equal(t, "its node, and its secret there", []string{u.look(old).Node, u.curl(old, vault)}, []string{"b", "let in: true"})
		u.awaitEvent(old, "sandbox.moved", "from node a to node b")
		stops, _, err := u.Events(ctx, client.EventQuery{Sandbox: old.ID, Type: "sandbox.stopped"})
		must(t, err)
		u.cli().ok("move", old.Name, "--node", "c")
		recall(u)
		u.cli().ok("move", old.Name, "--node", "b")
		now, _, err := u.Events(ctx, client.EventQuery{Sandbox: old.ID, Type: "sandbox.stopped"})
		testenv.Equal(t, "stops, after moves of a sandbox that runs", []any{len(now), err}, []any{len(stops), nil})
		u.via(c).awaitEvent(old, "credential.injected", "Node:b")
		u.remove(old)
	})

	t.Run("the SDK creates through one, runs through another and visits through a third", func(t *testing.T) {
		env := []string{"TEST_A=" + a.Endpoint, "TEST_B=" + b.Endpoint, "TEST_C=" + c.Endpoint}
		contains(t, runSDKAs(u.in(t), env, python(t), "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "sdk/test_cluster.py::test_any_node"), "1 passed")
	})

	t.Run("MCP's tools reach a sandbox through another node", func(t *testing.T) {
		u := u.in(t)
		u.via(b).useToolsOn(u.create(client.SandboxSpec{Node: "a"}))
	})

	t.Run("a client reads its own writes through any node", func(t *testing.T) {
		nodes := []*member{a, b, c}
		for i := range 30 {
			writer, reader := nodes[i%3], nodes[(i+1+i/3%2)%3]
			key, err := writer.Admin.CreateKey(ctx, client.KeySpec{User: "passing"})
			must(t, err)
			passing := (&user{t: t, key: key.Secret}).via(reader)
			passing.expect("GET", "/v1/secrets", "", 200)
			must(t, writer.Admin.RevokeKey(ctx, key.ID))
			passing.expect("GET", "/v1/secrets", "", 401)
		}
		var heard int
		for q := (client.EventQuery{Type: "key.revoked", AllUsers: true, Cursor: client.OldestEvent, Limit: 7}); ; {
			events, next, err := nodes[heard%3].Admin.Events(ctx, q)
			must(t, err)
			if heard, q.Cursor = heard+len(events), next; len(events) == 0 {
				break
			}
		}
		testenv.Equal(t, "events, paged through one node after another", heard, 30)
	})

	t.Run("a person approves through another node", func(t *testing.T) {
		u := u.in(t)
		sb := u.create(client.SandboxSpec{Node: "a", ProxyConfig: &warren.ProxyConfig{Approvals: true, Rules: login.Rules}})
		answer := u.via(b).begin(sb, "curl -sS "+vault)
		_, err := u.via(c).Approve(ctx, u.via(b).pending().ID, warren.Once)
		must(t, err)
		contains(t, <-answer, "let in: true")
		events, _, err := u.Events(ctx, client.EventQuery{Sandbox: sb.ID, Type: "approval"})
		testenv.Equal(t, "its events, each once", []any{len(events), err}, []any{3, nil})
		u.remove(sb)
	})

	t.Run("placement keeps to labels, cordons and each node's room", func(t *testing.T) {
		u := newUser(t, a.Node)
		west, owners := client.SandboxSpec{NodeLabels: map[string]string{"zone": "west"}}, make(chan string, 4)
		var burst sync.WaitGroup
		for range cap(owners) {
			burst.Go(func() {
				sb, err := u.CreateSandbox(ctx, west)
				owners <- fmt.Sprint(sb.Node, " ", err)
			})
		}
		burst.Wait()
		close(owners)
		var got []string
		for owner := range owners {
			got = append(got, owner)
		}
		slices.Sort(got)
		testenv.Equal(t, "a burst, where c has room for one", got, []string{"b <nil>", "b <nil>", "b <nil>", "c <nil>"})
		u.expect("POST", prefix+"/boxes", `{"node":"c"}`, 503, "the node is full")
		u.expect("POST", prefix+"/boxes", `{"node":"d"}`, 422, `no node \"d\"`)
		u.expect("POST", prefix+"/boxes", `{"node_labels":{"zone":"north"}}`, 422, "zone:north")
		u.expect("POST", "/v1/nodes/b/cordon", "", 403)

		parent := u.create(client.SandboxSpec{Node: "b"})
		c.admin(t).cli().ok("node", "cordon", "b")
		_, err := u.CreateSandbox(ctx, west)
		fails(t, err, warren.ErrNoCapacity)
		testenv.Equal(t, "a fork's node", u.via(c).fork(parent, 1)[0].Node, "b")
		c.admin(t).cli().ok("node", "uncordon", "b")
	})

	t.Run("a quota, a restore and a batch of deletes span the nodes", func(t *testing.T) {
		u := newUser(t, c.Node)
		b.admin(t).cli().ok("quota", "set", u.name, "--sandboxes", "2")
		source, target := u.via(b).create(client.SandboxSpec{Node: "a"}), u.via(a).create(client.SandboxSpec{Node: "b"})
		u.expect("POST", prefix+"/boxes", `{"node":"c"}`, 429, "QuotaExceeded")
		u.sh(source, "echo from a > /file")
		u.cli().ok("snapshot", "capture", "state", source.Name, "--memory", "--throwaway")
		u.cli().ok("restore", target.Name, "state")
		testenv.Equal(t, "the file", u.sh(target, "cat /file"), "from a")
		must(t, u.via(a).PrefetchOn(ctx, "state", "c"))
		testenv.Eventually(t, "each node that used it has it", func() bool {
			s, _ := u.Snapshot(ctx, "state")
			return s.Replicas == 3
		})
		u.expect("POST", prefix+"/boxes/batch-delete", fmt.Sprintf(`{"names":[%q,%q]}`, source.Name, target.Name), 200, `"skipped":[]`)
		testenv.Eventually(t, "their machines are gone", func() bool { return f.machines() == 0 })
	})

	t.Run("a blueprint's pool is spread over its holders, and creates find it", func(t *testing.T) {
		u := newUser(t, a.Node)
		u.expect("POST", "/v1/blueprints", `{"name":"warm","pool":1,"setup":[{"run":"echo built > /built"}]}`, 200, `"blueprint"`)
		_, err := u.WaitSnapshotReplicated(ctx, "warm")
		must(t, err)
		var keeper *member
		testenv.Eventually(t, "one clone is warm", func() bool {
			blueprint, _ := u.via(c).Blueprint(ctx, "warm")
			keeper = f.nodes[max(slices.IndexFunc(f.nodes, func(m *member) bool { return len(hypervisors(m.Node)) > 0 }), 0)]
			hinted, _ := u.via(b).Blueprint(ctx, "warm")
			return blueprint.Warm == 1 && hinted.Warm == 1 && f.machines() == 1
		})
		sb := u.via(c).create(client.SandboxSpec{Snapshot: "warm"})
		testenv.Equal(t, "its node and files", []string{sb.Node, u.sh(sb, "cat /built")}, []string{keeper.name, "built"})
		u.via(b).cli().ok("blueprint", "rm", "warm")
		u.remove(sb)
		testenv.Eventually(t, "the pool is gone", func() bool { return f.machines() == 0 })
	})

	t.Run("behind HAProxy a command outlives the node that relays it", func(t *testing.T) {
		_, text, _ := net.SplitHostPort(freeAddress(t))
		port, _ := strconv.Atoi(text)
		public, kept := "https://warren.test:"+text, u.in(t).create(client.SandboxSpec{})
		must(t, u.PauseSandbox(ctx, kept.ID))
		world.Point("warren.test", "127.0.0.1")
		world.Point("*.boxes.test", "127.0.0.1")
		for _, m := range f.nodes {
			must(t, m.Restart(ctx, "--public-url", public, "--service-domain", "boxes.test", "--replicas", "3"))
		}
		f.settle()
		testenv.Equal(t, "copies, with --replicas 3", u.in(t).replicated(kept).Replicas, 3)
		haproxy(t, port, b, c)
		front := *u.in(t)
		front.node = &nodeproc.Node{Endpoint: public}
		env := []string{"SSL_CERT_FILE=" + worldCA, fmt.Sprint("TEST_RELAY_PID=", b.PID())}
		contains(t, runSDKAs(&front, env, python(t), "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "sdk/test_cluster.py::test_behind_a_balancer"), "1 passed")
		testenv.Equal(t, "the relay has been killed", b.Exited(), true)
	})
}
