package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/waypoint"
)

func TestClusterKeepsCopiesAndMovesSandboxes(t *testing.T) {
	t.Parallel()
	ctx, f := t.Context(), newFleet(t)
	a, b, c := f.three()
	u := newUser(t, a.Node)
	holders := func(pattern string) (nodes []*member) {
		return slices.DeleteFunc(slices.Clone(f.nodes), func(m *member) bool {
			found, _ := filepath.Glob(filepath.Join(m.FilesDir(), pattern))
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
		damage(t, filepath.Join(a.FilesDir(), "snapshots", second.ID, "memory"))
		for _, node := range []string{"c", "a"} {
			clone := u.create(client.SandboxSpec{Node: node, Snapshot: second.ID})
			testenv.Equal(t, "the file on "+node, u.sh(clone, "md5sum /random"), sum)
			u.remove(clone)
		}

		must(t, os.RemoveAll(filepath.Join(b.FilesDir(), "snapshots", first.ID)))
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
			testenv.Eventually(t, "it has been paused", func() bool { _, err := os.Stat(held + waypoint.HeldSuffix); return err == nil })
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
		damage(t, filepath.Join(a.FilesDir(), "sandboxes", sb.ID, "saved", "disk"))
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
		recall, idle := u.remember(paused), u.create(client.SandboxSpec{Node: "c"})
		must(t, u.StopSandbox(ctx, idle.ID))
		testenv.Equal(t, "copies", []int{u.shelve(paused).Replicas, u.replicated(idle).Replicas}, []int{2, 2})
		booting := client.SandboxSpec{Node: "c", ColdBoot: true, IdempotencyKey: "job", NoWait: true}
		unborn := u.create(booting)
		c.destroy(t)
		for range 20 {
			u.expect("POST", prefix+"/"+running.ID+"/execute", `{"command":"`+strings.Repeat(" ", 100<<10)+`"}`, 503, "doesn't answer")
		}
		testenv.Equal(t, "a relay panicked", strings.Contains(a.Log(), "panic serving"), false)
		testenv.Eventually(t, "it starts", func() bool {
			_, err := u.StartSandbox(ctx, paused.ID)
			if err != nil && !errors.Is(err, warren.ErrUnavailable) {
				t.Fatal(err)
			}
			return err == nil
		})
		recall(u.via(b))
		testenv.Equal(t, "a move that lost nothing is no failover", u.look(paused).LastFailover, warren.Failover{})

		booting.NoWait = false
		retried := u.via(b).create(booting)
		testenv.Equal(t, "the retry of a create whose node went", []any{retried.ID, retried.Status}, []any{unborn.ID, warren.SandboxReady})

		a.awaitStatus(t, "c", warren.NodeLost)
		u.await(idle, "one that nobody asked for has an owner and two copies again", func(sb warren.Sandbox) bool { return sb.Node != "c" && sb.Replicas == 2 })
		lost := u.look(running)
		testenv.Equal(t, "one that had no copy", []any{lost.Status, lost.Replicas}, []any{warren.SandboxUnreachable, 0})
		a.admin(t).cli().refuses(1, "lose what only it has", "node", "remove", "c")
		a.admin(t).cli().ok("node", "remove", "c", "--force")
		testenv.Equal(t, "once its node is removed", u.status(running), warren.SandboxFailed)
		u.awaitEvent(running, "sandbox.unreachable")
		u.awaitEvent(running, "sandbox.failed")
		contains(t, a.admin(t).cli().ok("key", "ls", "--nodes"), "  c  ")
		u.remove(running, paused, idle, unborn)
	})

	t.Run("a removed node is locked out, even the first", func(t *testing.T) {
		stale := b.admin(t).cli().ok("cluster", "token")
		leader, other := f.roles()[0], f.roles()[1]
		leader.admin(t).cli().ok("node", "drain", leader.name)
		other.admin(t).cli().ok("node", "remove", leader.name)
		testenv.Eventually(t, "it stops", leader.Exited)
		fails(t, leader.Start(ctx), nil, "has been removed from its cluster")
		fails(t, f.describe("d", "--join", stale).Start(ctx), nil, "revoked")
		u := u.in(t).via(other)
		u.remove(u.create(client.SandboxSpec{}))
	})
}

// This one suits the lab, which has no bridge.
func TestCoreAPausedSandboxResumesOnAnotherNodeOnceItsOwnIsDestroyed(t *testing.T) {
	t.Parallel()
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

func TestARunningSandboxMovesAndThenFailsOver(t *testing.T) {
	t.Parallel()
	f := &fleet{t: t, args: append([]string{"--cluster-listen", "127.0.0.1:0"}, small...)}
	a, b := f.add("a"), f.add("b")
	f.settle()
	u := newUser(t, a.Node)
	sb := u.create(client.SandboxSpec{Node: "a"})
	recall := u.remember(sb)

	moved, err := u.MoveSandbox(t.Context(), sb.ID, "b")
	must(t, err)
	testenv.Equal(t, "its node after the move", moved.Node, "b")
	recall(u)
	testenv.Equal(t, "the machines of each node", []int{len(hypervisors(a.Node)), len(hypervisors(b.Node))}, []int{0, 1})

	u.sh(sb, "echo on b > /dev/shm/later")
	written := time.Now()
	_, err = u.UpdateSandbox(t.Context(), sb.ID, client.SandboxUpdate{FailoverCheckpointSeconds: new(60)})
	must(t, err)
	u.await(sb, "a checkpoint has all that", func(sb warren.Sandbox) bool { return sb.CheckpointAt.After(written) })
	b.destroy(t)
	back := u.await(sb, "it has failed over", func(sb warren.Sandbox) bool { return sb.Node == "a" && sb.Status == warren.SandboxReady })
	testenv.Equal(t, "the node that it failed over from", back.LastFailover.FromNode, "b")
	recall(u)
	testenv.Equal(t, "what it wrote after the move", u.sh(sb, "cat /dev/shm/later"), "on b")
}
