package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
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
	"github.com/warren-sandbox/warren/internal/waypoint"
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
  option httpchk GET /healthz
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
		u.via(c).awaitEvent(old, "credential.injected", "Node:b")
		u.remove(old)
	})

	t.Run("the SDK creates through one, runs through another and visits through a third", func(t *testing.T) {
		env := []string{"TEST_A=" + a.Endpoint, "TEST_B=" + b.Endpoint, "TEST_C=" + c.Endpoint}
		contains(t, runSDKAs(u.in(t), env, python(t), "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "sdk/test_cluster.py::test_any_node"), "1 passed")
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
		public := "https://warren.test:" + text
		world.Point("warren.test", "127.0.0.1")
		world.Point("*.boxes.test", "127.0.0.1")
		for _, m := range f.nodes {
			must(t, m.Restart(ctx, "--public-url", public, "--service-domain", "boxes.test"))
		}
		f.settle()
		haproxy(t, port, b, c)
		front := *u.in(t)
		front.node = &nodeproc.Node{Endpoint: public}
		env := []string{"SSL_CERT_FILE=" + worldCA, fmt.Sprint("TEST_RELAY_PID=", b.PID())}
		contains(t, runSDKAs(&front, env, python(t), "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "sdk/test_cluster.py::test_behind_a_balancer"), "1 passed")
		testenv.Equal(t, "the relay has been killed", b.Exited(), true)
	})
}

func TestClusterKeepsCopiesAndMovesSandboxes(t *testing.T) {
	t.Parallel()
	ctx, f := t.Context(), newFleet(t)
	a, b, c := f.three()
	u := newUser(t, a.Node)
	holders := func(pattern string) (nodes []*member) {
		return slices.DeleteFunc(slices.Clone(f.nodes), func(m *member) bool {
			found, _ := filepath.Glob(filepath.Join(m.DataDir(), pattern))
			return len(found) == 0
		})
	}
	capture := func(u *user, sb warren.Sandbox, spec client.CaptureSpec) warren.Snapshot {
		s, err := u.CaptureSnapshot(ctx, sb.ID, spec)
		must(u.t, err)
		s, err = u.WaitSnapshotReplicated(ctx, s.ID)
		must(u.t, err)
		return s
	}

	t.Run("a second snapshot sends little, damage is repaired, and a deletion is collected", func(t *testing.T) {
		u := u.in(t)
		// With one node cordoned and drained, both snapshots go to the same other.
		must(t, a.Admin.DrainNode(ctx, "c"))
		sb := u.create(client.SandboxSpec{Node: "a", MemBytes: 1 << 30})
		began := a.metric(t, `warren_replication_bytes_total{direction="sent"}`)
		first := capture(u, sb, client.CaptureSpec{Name: "first", Memory: true})
		between := a.metric(t, `warren_replication_bytes_total{direction="sent"}`)
		sum := u.sh(sb, "head -c 10M /dev/urandom > /random; md5sum /random")
		second := capture(u, sb, client.CaptureSpec{Name: "second", Memory: true})
		sent := a.metric(t, `warren_replication_bytes_total{direction="sent"}`) - between
		t.Logf("the first snapshot sent %.1f MiB, and the second %.1f MiB", (between-began)/(1<<20), sent/(1<<20))
		if sent < 10<<20 || sent >= 50<<20 || second.Replicas != 2 {
			t.Errorf("%d copies took %.1f MiB, want 2 for 10 to 50", second.Replicas, sent/(1<<20))
		}
		must(t, a.Admin.UncordonNode(ctx, "c"))
		throwaway := capture(u, sb, client.CaptureSpec{Name: "throwaway", Throwaway: true})
		u.remove(sb)

		// One holder's copy is damaged, so a node that has none must get it from the other.
		damage(t, filepath.Join(a.DataDir(), "snapshots", second.ID, "memory"))
		for _, node := range []string{"c", "a"} {
			clone := u.create(client.SandboxSpec{Node: node, Snapshot: second.ID})
			testenv.Equal(t, "the file on "+node, u.sh(clone, "md5sum /random"), sum)
			u.remove(clone)
		}

		must(t, os.RemoveAll(filepath.Join(b.DataDir(), "snapshots", first.ID)))
		for _, m := range f.nodes {
			must(t, m.Restart(ctx, "--cache-size", "1MiB"))
		}
		testenv.Eventually(t, "the third copy has left a cache, and no other has", func() bool {
			s, _ := u.Snapshot(ctx, second.ID)
			return len(holders("snapshots/"+second.ID)) == 2 && s.Replicas == 2
		})
		testenv.Eventually(t, "the lost copy is made again", func() bool { return len(holders("snapshots/"+first.ID+"/manifest.json")) == 2 })
		testenv.Equal(t, "holders of a throwaway snapshot", []any{holders("snapshots/" + throwaway.ID), throwaway.Replicas}, []any{[]*member{a}, 1})

		b.Signal(syscall.SIGTERM)
		u.via(c).cli().ok("snapshot", "rm", "first", "second", "throwaway")
		must(t, b.Start(ctx))
		testenv.Eventually(t, "every copy is gone", func() bool { return len(holders("snapshots/*"))+len(holders("set-aside/*")) == 0 })
		f.settle()
	})

	t.Run("a move that is cut short loses nothing", func(t *testing.T) {
		u := u.in(t).via(c)
		sb := u.create(client.SandboxSpec{Node: "a", DeleteAfterStopSeconds: new(1)})
		recall, held := u.remember(sb), filepath.Join(a.Waypoints(), "left")
		for _, victim := range []*member{b, a} {
			must(t, os.WriteFile(held, nil, 0o600))
			moved := make(chan error, 1)
			go func() {
				_, err := u.MoveSandbox(ctx, sb.ID, "b")
				moved <- err
			}()
			testenv.Eventually(t, "it has been paused", func() bool { return len(holders("../left"+waypoint.HeldSuffix)) > 0 })
			// That is longer than it is kept once it has stopped.
			time.Sleep(1500 * time.Millisecond)
			testenv.Equal(t, "its status meanwhile", u.status(sb), warren.SandboxProvisioning)
			victim.Signal(syscall.SIGKILL)
			must(t, os.Remove(held+waypoint.HeldSuffix))
			fails(t, <-moved, nil, "node "+victim.name)
			must(t, victim.Start(ctx))
			u.await(sb, "it runs on by itself", func(sb warren.Sandbox) bool { return sb.Status == warren.SandboxReady })
			f.settle()
			recall(u)
		}
		u.remove(sb)
	})

	t.Run("a paused sandbox whose files are damaged resumes from another's", func(t *testing.T) {
		u := u.in(t)
		sb := u.create(client.SandboxSpec{Node: "a"})
		recall := u.remember(sb)
		u.shelve(sb)
		damage(t, filepath.Join(a.DataDir(), "sandboxes", sb.ID, "saved", "disk"))
		recall(u)
		u.remove(sb)
	})

	t.Run("a drain moves running sandboxes with their commands and URLs", func(t *testing.T) {
		u := u.in(t)
		serving := u.create(client.SandboxSpec{Node: "b"})
		fleeting, stopped := u.create(client.SandboxSpec{Node: "b", Persistent: new(false)}), u.create(client.SandboxSpec{Node: "b", Throwaway: true})
		pinned := u.create(client.SandboxSpec{NodeLabels: map[string]string{"node": "b"}})
		pid, url, recall := u.serve(serving), u.serviceURL(serving, 8000), u.remember(fleeting)
		u.sh(stopped, "echo kept > /kept")
		must(t, u.StopSandbox(ctx, stopped.ID))
		testenv.Equal(t, "copies of a throwaway sandbox", u.replicated(stopped).Replicas, 1)
		var output strings.Builder
		command, err := u.via(c).Start(ctx, serving.ID, client.Command{Line: "echo before; until [ -e /run/go ]; do sleep 0.2; done; echo after", Stdout: &output})
		must(t, err)

		must(t, a.Admin.DrainNode(ctx, "b"))
		testenv.Eventually(t, "only the pinned one is left, and the drain says why", func() bool {
			n, _ := c.Admin.Node(ctx, "b")
			return n.Sandboxes == 1 && n.Status == warren.NodeDraining && strings.Contains(n.StatusMessage, pinned.ID)
		})
		fails(t, a.Admin.RemoveNode(ctx, "b", false), warren.ErrConflict, "first drain it")
		_, err = u.UpdateSandbox(ctx, pinned.ID, client.SandboxUpdate{NodeLabels: map[string]string{}})
		must(t, err)
		c.admin(t).cli().ok("node", "drain", "b")
		testenv.Eventually(t, "the drained node runs nothing", func() bool { return len(hypervisors(b.Node)) == 0 })

		u.sh(serving, "touch /run/go")
		code, err := command.Wait()
		must(t, err)
		testenv.Equal(t, "the command", []any{code, output.String()}, []any{0, "before\nafter\n"})
		contains(t, page(t, url, ""), "200 "+pid+" ")
		recall(u)
		testenv.Equal(t, "the stopped one's file", u.sh(stopped, "cat /kept"), "kept")
		u.remove(serving, fleeting, stopped, pinned)
		testenv.Eventually(t, "every copy is gone", func() bool { return len(holders("replicas/*"))+len(holders("sandboxes/*")) == 0 })
		must(t, a.Admin.UncordonNode(ctx, "b"))
	})

	t.Run("a paused sandbox outlives its node and that node's disk", func(t *testing.T) {
		u := u.in(t)
		paused, running := u.create(client.SandboxSpec{Node: "c"}), u.create(client.SandboxSpec{Node: "c"})
		recall := u.remember(paused)
		testenv.Equal(t, "copies", u.shelve(paused).Replicas, 2)
		c.destroy(t)
		testenv.Eventually(t, "it starts", func() bool {
			_, err := u.StartSandbox(ctx, paused.ID)
			if err != nil && !errors.Is(err, warren.ErrUnavailable) {
				t.Fatal(err)
			}
			return err == nil
		})
		recall(u.via(b))
		testenv.Equal(t, "a move that lost nothing is no failover", u.look(paused).LastFailover, warren.Failover{})

		a.awaitStatus(t, "c", warren.NodeLost)
		lost := u.look(running)
		testenv.Equal(t, "one that had no copy", []any{lost.Status, lost.Replicas}, []any{warren.SandboxUnreachable, 0})
		a.admin(t).cli().refuses(1, "lose what only it has", "node", "remove", "c")
		a.admin(t).cli().ok("node", "remove", "c", "--force")
		testenv.Equal(t, "once its node is removed", u.status(running), warren.SandboxFailed)
		u.remove(running, paused)
	})

	t.Run("a removed node is locked out, even the first", func(t *testing.T) {
		stale := b.admin(t).cli().ok("cluster", "token")
		leader, other := f.roles()[0], f.roles()[1]
		leader.admin(t).cli().ok("node", "drain", leader.name)
		leader.admin(t).cli().ok("node", "remove", leader.name)
		testenv.Eventually(t, "it stops", leader.Exited)
		fails(t, leader.Start(ctx), nil, "has been removed from its cluster")
		fails(t, f.describe("d", "--join", stale).Start(ctx), nil, "revoked")
		u := u.in(t).via(other)
		u.remove(u.create(client.SandboxSpec{}))
	})
}

// This one suits the lab, which has no bridge.
func TestCoreAPausedSandboxResumesOnAnotherNodeOnceItsOwnIsDestroyed(t *testing.T) {
	f := &fleet{t: t, args: append([]string{"--cluster-listen", "127.0.0.1:0"}, small...)}
	a, b := f.add("a"), f.add("b")
	f.settle()
	u := newUser(t, a.Node)
	sb := u.create(client.SandboxSpec{Node: "b"})
	recall := u.remember(sb)
	testenv.Equal(t, "copies", u.shelve(sb).Replicas, 2)
	b.destroy(t)
	recall(u)
	testenv.Equal(t, "its node", u.look(sb).Node, "a")
}
