package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestClusterSurvivesFaults(t *testing.T) {
	t.Parallel()
	ctx, f := t.Context(), newFleet(t)
	f.three()

	t.Run("the leader is killed in a burst of creates", func(t *testing.T) {
		nodes := f.roles()
		leader, u := nodes[0], newUser(t, nodes[1].Node)
		var (
			burst sync.WaitGroup
			mu    sync.Mutex
			// outcomes has what each create that was acknowledged made, and nil for each that was refused.
			outcomes = map[string][]string{}
			next     atomic.Int32
		)
		for i := range 4 {
			u := u.via(nodes[i%3])
			burst.Go(func() {
				for n := next.Add(1); n <= 14; n = next.Add(1) {
					job := fmt.Sprint(n)
					sb, err := u.CreateSandbox(ctx, client.SandboxSpec{Labels: map[string]string{"job": job}})
					if err != nil {
						t.Logf("create %s: %v", job, err)
					}
					mu.Lock()
					if err == nil {
						outcomes[job] = []string{sb.ID}
					} else if errors.Is(err, warren.ErrUnavailable) {
						outcomes[job] = nil
					}
					mu.Unlock()
					if err != nil && u.node == leader.Node {
						return
					}
				}
			})
		}
		testenv.Eventually(t, "the burst is under way", func() bool { return next.Load() > 7 })
		leader.Signal(syscall.SIGKILL)
		killed := time.Now()
		testenv.Eventually(t, "creates work again", func() bool {
			_, err := u.CreateSandbox(ctx, client.SandboxSpec{NoWait: true, IdempotencyKey: "after"})
			return err == nil
		})
		t.Logf("a create was committed %s after the kill", time.Since(killed))
		burst.Wait()
		must(t, leader.Start(ctx))
		f.settle()

		var all []warren.Sandbox
		testenv.Eventually(t, "every sandbox is ready, with one machine", func() bool {
			all, _ = u.Sandboxes(ctx, client.Filter{})
			return f.machines() == len(all) && !slices.ContainsFunc(all, func(sb warren.Sandbox) bool { return sb.Status != warren.SandboxReady })
		})
		made := map[string][]string{}
		for _, sb := range all {
			made[sb.Labels["job"]] = append(made[sb.Labels["job"]], sb.ID)
		}
		for job, want := range outcomes {
			testenv.Equal(t, "what create "+job+" made", made[job], want)
		}
		u.remove(all...)
		testenv.Equal(t, "machines", f.machines(), 0)
	})

	t.Run("the leader is cut off", func(t *testing.T) {
		nodes, witness := f.roles(), f.witness()
		lone, u := nodes[0], newUser(t, nodes[1].Node)
		near := u.via(lone)
		plain, guarded := u.create(client.SandboxSpec{Node: lone.name}), u.create(client.SandboxSpec{Node: lone.name, FailoverCheckpointSeconds: 5})
		paused, doomed := u.create(client.SandboxSpec{Node: lone.name}), u.create(client.SandboxSpec{Node: lone.name})
		recallPlain, recallGuarded, recallPaused := u.remember(plain), u.remember(guarded), u.remember(paused)
		u.shelve(paused)
		for path, sb := range map[string]warren.Sandbox{"/plain": plain, "/guarded": guarded} {
			u.sh(sb, fmt.Sprintf("curl -sS --fail-with-body %s || exit; (while sleep 0.5; do curl %[1]s; done) &>/dev/null &", witness.url+path))
		}
		u.serve(plain)
		served, silenced := near.serviceURL(plain, 8000), near.serviceURL(guarded, 8000)
		prepared := time.Now()
		u.await(guarded, "a checkpoint has all that", func(sb warren.Sandbox) bool { return sb.CheckpointAt.After(prepared) })
		stream := near.socket(near.look(guarded), `{"type":"execute","command":"sleep 1000","timeout_seconds":0}`)
		stream.until("started")

		heal := f.isolate(lone)
		cut := time.Now()
		near.expect("PUT", "/v1/secrets/X", `{"value":"x","hosts":["example.com"]}`, 503, "quorum")
		near.expect("POST", prefix+"/boxes", "", 503, "quorum")
		near.expect("POST", prefix+"/boxes/"+paused.ID+"/start", "", 503, "quorum")
		near.expect("GET", "/readyz", "", 503, "quorum")
		testenv.Equal(t, "a read says that it may be behind", near.expect("GET", prefix+"/boxes", "", 200, plain.ID).header.Get("X-Warren-Stale"), "true")
		recallPlain(near)
		for err := error(nil); err == nil; {
			_, _, err = stream.conn.Read(ctx)
		}
		near.expect("POST", prefix+"/"+guarded.ID+"/execute", `{"command":"true"}`, 503, "cut off")
		contains(t, page(t, silenced, ""), "502 ", "cut off")
		contains(t, page(t, served, ""), "200 ")
		near.expect("GET", prefix+"/"+plain.ID+"/download?path=/servers.py", "", 200, "http.server")
		tunnel, err := near.DialPort(ctx, plain.ID, 8000)
		must(t, err)
		must(t, tunnel.Close())

		moved := u.await(guarded, "it has failed over", func(sb warren.Sandbox) bool { return sb.Node != lone.name && sb.Status == warren.SandboxReady })
		if at := moved.LastFailover.CheckpointAt; moved.LastFailover.FromNode != lone.name || at.Before(prepared) || at.After(cut) {
			t.Errorf("its failover is %+v, want one from between %s and %s", moved.LastFailover, prepared, cut)
		}
		u.awaitEvent(guarded, "sandbox.failed_over", "went back to its checkpoint")
		recallGuarded(u)
		recallPaused(u)
		testenv.Equal(t, "one with no failover", u.status(plain), warren.SandboxUnreachable)
		u.expect("POST", prefix+"/"+plain.ID+"/execute", `{"command":"true"}`, 503, "comes back if the node does")
		u.remove(doomed)
		_, before := witness.callers("/plain")
		testenv.Eventually(t, "both reach out", func() bool {
			_, count := witness.callers("/plain")
			from, _ := witness.callers("/guarded")
			return count > before && len(from) > 1
		})

		heal()
		f.settle()
		recallPlain(u)
		testenv.Eventually(t, "each sandbox has one machine", func() bool { return len(hypervisors(lone.Node)) == 1 && f.machines() == 3 })
		for _, sb := range []warren.Sandbox{plain, guarded, paused} {
			testenv.Equal(t, "its owner, through either side", near.look(sb).Node, u.look(sb).Node)
		}
		from, _ := witness.callers("/guarded")
		testenv.Equal(t, "where its traffic came from", from, []string{lone.IP, f.named(moved.Node).IP})
		aside, _ := filepath.Glob(filepath.Join(lone.FilesDir(), "set-aside", "*"))
		testenv.Equal(t, "what was set aside", aside, nil)
	})

	t.Run("a follower is cut off", func(t *testing.T) {
		nodes := f.roles()
		u := newUser(t, nodes[0].Node)
		near, sb := u.via(nodes[1]), u.create(client.SandboxSpec{Node: nodes[1].name})
		recall, heal := u.remember(sb), f.isolate(nodes[1])
		near.expect("POST", prefix+"/boxes/"+sb.ID+"/fork", "", 503, "quorum")
		recall(near)
		elsewhere := u.create(client.SandboxSpec{})
		heal()
		f.settle()
		recall(u)
		testenv.Equal(t, "owners and machines", []any{u.look(sb).Node, near.look(elsewhere).Node != sb.Node, f.machines()}, []any{sb.Node, true, 2})
	})

	t.Run("a quorum that is gone for good is recovered from, and a backup is restored on fresh nodes", func(t *testing.T) {
		a, b, c := f.nodes[0], f.nodes[1], f.nodes[2]
		u, admin := newUser(t, a.Node), a.admin(t).cli()
		vault, token, login := f.vault(u)
		own, other := u.create(client.SandboxSpec{Node: "a"}), u.create(client.SandboxSpec{Node: "b"})
		recallOwn, recallOther := u.remember(own), u.remember(other)
		backup, sealKey := filepath.Join(admin.dir, "backup"), filepath.Join(admin.dir, "seal.key")
		admin.ok("cluster", "backup", backup)
		must(t, os.Link(filepath.Join(a.DataDir(), "seal.key"), sealKey))
		testenv.Equal(t, "files that show a secret or a name", holders(t, admin.dir, func(string) bool { return false }, token, u.name), nil)

		orphan := u.create(client.SandboxSpec{Node: "c"})
		recallOrphan := u.remember(orphan)
		u.shelve(orphan)

		admin.refuses(1, "another node is using", "cluster", "recover", "--data-dir", a.DataDir())
		c.destroy(t)
		b.Signal(syscall.SIGKILL)
		must(t, a.Restart(ctx))
		u.expect("GET", prefix+"/boxes", "", 503, "warren cluster recover")
		a.Signal(syscall.SIGTERM)
		admin.ok("cluster", "recover", "--data-dir", a.DataDir())
		must(t, a.Start(ctx))
		recallOwn(u)
		testenv.Equal(t, "a sandbox of a node that has yet to join", u.status(other), warren.SandboxUnreachable)
		b.Args = append(b.Args, "--join", admin.ok("cluster", "token"))
		must(t, b.Start(ctx))
		admin.ok("node", "remove", "c", "--force")
		f.settle()
		recallOther(u)
		recallOrphan(u)

		// The backup knows nothing of that one, so a restore in place keeps its files aside.
		orphan = u.shelve(orphan)
		u.shelve(own)
		owner := f.named(orphan.Node)
		holder := map[*member]*member{a: b, b: a}[owner]
		owner.destroy(t)
		holder.Signal(syscall.SIGTERM)
		admin.ok("cluster", "restore", backup, "--data-dir", holder.DataDir())
		must(t, holder.Start(ctx))
		aside, _ := filepath.Glob(filepath.Join(holder.FilesDir(), "set-aside", orphan.ID+"*", "disk"))
		testenv.Equal(t, "disks that were set aside", len(aside), 1)
		// It has the other as running, on this node or not.
		aside, _ = filepath.Glob(filepath.Join(holder.FilesDir(), "set-aside", own.ID+"*", "memory"))
		testenv.Equal(t, "its memory was set aside", len(aside) > 0, true)

		a.destroy(t)
		b.destroy(t)
		d := f.describe("d")
		admin.refuses(1, "needs the seal.key", "cluster", "restore", backup, "--data-dir", d.DataDir())
		admin.ok("cluster", "restore", backup, "--data-dir", d.DataDir(), "--seal-key", sealKey, "--name", "d")
		must(t, d.Start(ctx))
		e := f.add("e")
		d.admin(t).cli().ok("node", "remove", "--force", "a", "b", "c")
		f.settle()
		u = u.via(e)
		testenv.Equal(t, "a sandbox whose disk is gone", u.status(own), warren.SandboxFailed)
		sb := u.create(client.SandboxSpec{Node: "e", ProxyConfig: login})
		testenv.Equal(t, "the secret", u.curl(sb, vault), "let in: true")
		u.remove(own, other, sb)
	})
}

func TestClusterThatIsShutDownWholeKeepsItsProcesses(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--pause-on-exit", "always")
	voter, last := f.add("a"), f.add("b")
	f.settle()
	u := newUser(t, voter.Node)
	sb := u.create(client.SandboxSpec{Node: "b"})
	recall := u.remember(sb)

	voter.Signal(syscall.SIGTERM)
	last.Signal(syscall.SIGTERM)
	last.powerOff()
	must(t, voter.Start(t.Context()))
	must(t, last.Start(t.Context()))
	u.await(sb, "it runs with no request", func(sb warren.Sandbox) bool { return sb.Status == warren.SandboxReady })
	recall(u)
}

func TestClusterResumesWhatAHostsShutdownPaused(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--pause-on-exit", "always")
	a, b, _ := f.three()
	u := newUser(t, a.Node)
	plain := u.create(client.SandboxSpec{Node: "b", DeleteAfterStopSeconds: new(1)})
	guarded := u.create(client.SandboxSpec{Node: "b", DeleteAfterStopSeconds: new(1), FailoverCheckpointSeconds: 3600})
	resting := u.shelve(u.create(client.SandboxSpec{Node: "b"}))
	u.await(guarded, "it has a checkpoint", func(sb warren.Sandbox) bool { return !sb.CheckpointAt.IsZero() })
	recalls := []func(*user){u.remember(plain), u.remember(guarded)}

	b.Signal(syscall.SIGTERM)
	testenv.Equal(t, "machines left", hypervisors(b.Node), nil)
	runs := func(sb warren.Sandbox) bool { return sb.Status == warren.SandboxReady }
	moved := u.await(guarded, "it runs elsewhere with no request", func(sb warren.Sandbox) bool { return runs(sb) && sb.Node != "b" })
	testenv.Equal(t, "it has failed over", !moved.LastFailover.At.IsZero(), false)
	// This one may or may not have been copied in time.
	must(t, b.Start(t.Context()))
	u.await(plain, "it runs with no request", runs)
	testenv.Equal(t, "one that its user paused", u.paused(resting), true)
	for _, recall := range recalls {
		recall(u)
	}
}
