package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func kill(t *testing.T, n *nodeproc.Node, whileDown func()) {
	t.Helper()
	n.Signal(syscall.SIGKILL)
	testenv.Eventually(t, "its workers have gone with it", func() bool { return len(workers(n)) == 0 })
	whileDown()
	must(t, n.Start(t.Context()))
}

func theExampleFinishesAfterAKill(t *testing.T, n *nodeproc.Node) {
	u, site := newUser(t, n), newSite("publish")
	brief := u.interpreter(warren.InterpreterSpec{DeleteAfterIdleSeconds: new(1)})
	s, a, finished := u.fixer("https://" + site.name + "/fixes")
	kill(t, n, func() {})
	testenv.Equal(t, "the approval", s.held(s.got(u.Evaluation(t.Context(), s.ID, 0))), a)
	testenv.Equal(t, "requests and workers while it waits", []int{len(site.took()), len(workers(n))}, []int{0, 0})

	u.cli().ok("approvals", "approve", a.ID)
	finished(s)
	testenv.Equal(t, "requests", site.took(), []string{"/fixes"})
	testenv.Equal(t, "calls", s.events("call.made"), map[string]int{"sandbox.create": 1, "sandbox.run": 7, "sandbox.fork": 1, "sandbox.delete": 6, "fetch": 1})
	testenv.Equal(t, "sandboxes made", s.events("sandbox.created"), map[string]int{"": 6})
	testenv.Eventually(t, "an idle interpreter is deleted", func() bool { return u.call("GET", "/v1/interpreters/"+brief.ID, "").status == 404 })
}

func noCallIsMadeTwice(t *testing.T, n *nodeproc.Node) {
	u, site := newUser(t, n), newSite("bank")
	spec := fetching(false, nil)
	spec.Tools = asking("go").Tools
	code := fmt.Sprintf(`const pay = path => fetch("https://%s" + path).then(r => r.status, e => e.kind); await tools.go(); [await pay("/1"), await pay("/2")]`, site.name)
	for _, c := range []struct {
		point, want string
		paid        []string
	}{
		// The step is lost, so its caller answers again.
		{"interpreter-stored", `[200,200]`, []string{"/1", "/2"}},
		{"call-recorded", `["outcome_unknown",200]`, []string{"/2"}},
		{"call-returned", `["outcome_unknown",200]`, []string{"/1", "/2"}},
	} {
		s := u.interpreter(spec)
		s.eval(code)
		release := holdAt(t, n, c.point, func() { _, _ = u.Resume(context.Background(), s.ID, warren.ToolResult{ID: "call-1"}) })
		kill(t, n, release)
		ended(t, s.answer("call-1", `0`), c.want)
		testenv.Equal(t, "the payments after a kill at "+c.point, site.took(), c.paid)
		s.file(n)
	}
}

func aRestoredCatalogRepeatsNothing(t *testing.T, n *nodeproc.Node) {
	u, site := newUser(t, n), newSite("bank")
	admin := (&user{Client: n.Admin, t: t, node: n, key: n.AdminKey}).cli()
	went, stayed := u.interpreter(fetching(true, nil)), u.interpreter(asking("ask"))
	a := went.held(went.eval(`var paid = 0; await fetch("https://` + site.name + `/pay"); ++paid`))
	stayed.eval(`var kept = 1; await tools.ask()`)
	backup := filepath.Join(admin.dir, "backup")
	admin.ok("cluster", "backup", backup)
	ended(t, went.approve(a, warren.Once), `1`)
	later := u.interpreter(warren.InterpreterSpec{})
	laterState := filepath.Base(later.file(n))
	kill(t, n, func() { admin.ok("cluster", "restore", backup, "--data-dir", n.DataDir()) })

	_, err := os.Stat(filepath.Join(n.FilesDir(), "set-aside", later.ID, laterState))
	must(t, err)
	went.gives(`paid`, `1`)
	threw(t, stayed.outcome(), warren.KindOutcomeUnknown, "restored")
	stayed.gives(`kept`, `1`)
	u.expect("GET", "/v1/approvals?status=pending", "", 200, `"items":[]`)
	testenv.Equal(t, "payments", site.took(), []string{"/pay"})
}

func TestInterpretersInACluster(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	a, b, c := f.three()
	u, w := newUser(t, a.Node), f.witness()
	holders := func(s script) (names []string) {
		for _, m := range f.nodes {
			if !m.Exited() && len(s.files(m.Node)) > 0 {
				names = append(names, m.name)
			}
		}
		return names
	}

	// Any node takes its requests, and it uses sandboxes on any node.
	u.create(client.SandboxSpec{Name: "far", Node: "c"})
	spec := asking("ask")
	spec.Capabilities.Sandbox = &warren.SandboxCapability{Sandboxes: []string{"far"}}
	s := u.interpreter(spec)
	s.as(u.via(b)).eval(`const [fork] = await sandbox.fork({sandbox: "far"}); var said = await sandbox.run({sandbox: fork.id, command: "cat", stdin: await tools.ask()});
		await sandbox.delete({sandbox: fork.id}); said.stdout`)
	ended(t, s.as(u.via(c)).answer("call-2", `"hello"`), `"hello"`)
	must(t, u.DeleteSandbox(t.Context(), "far"))
	testenv.Equal(t, "its owner and copies", []any{s.look().Node, s.look().Replicas, s.look().Replicated}, []any{"a", 2, true})

	// A damaged copy is replaced from the other.
	must(t, os.Truncate(s.file(a.Node), 100))
	s.gives(`said.stdout`, `"hello"`)

	fixer, approval, finished := u.fixer(w.url + "/fixes")
	paying := u.interpreter(fetching(false, nil))
	release := holdAt(t, a.Node, "call-returned", func() {
		_, _ = u.Eval(context.Background(), paying.ID, fmt.Sprintf(`await fetch(%q).catch(e => e.kind)`, w.url+"/pay"))
	})
	a.destroy(t)
	release()
	u = u.via(b)
	f.roles()

	// One that is making no call needn't wait for its owner to be lost.
	testenv.Eventually(t, "the node is seen to be gone", func() bool {
		n, _ := b.Admin.Node(t.Context(), "a")
		return n.Status != warren.NodeReady && b.admin(t).call("GET", "/readyz", "").status == 200
	})
	s.as(u).gives(`said.stdout`, `"hello"`)
	u.cli().ok("approvals", "approve", approval.ID)
	finished(fixer.as(u))
	ended(t, paying.as(u).outcome(), `"outcome_unknown"`)
	for path, from := range map[string]string{"/fixes": f.named(fixer.as(u).look().Node).IP, "/pay": a.IP} {
		callers, count := w.callers(path)
		testenv.Equal(t, "who asked for "+path+", and how often", []any{callers, count}, []any{[]string{from}, 1})
	}
	testenv.Equal(t, "the calls on the nodes that are left", fixer.as(u).events("call.made"), map[string]int{"fetch": 1})
	testenv.Eventually(t, "there are two copies again", func() bool { return slices.Equal(holders(paying), []string{"b", "c"}) })

	// A drain hands them on.
	b.admin(t).cli().ok("node", "drain", "b")
	c.awaitStatus(t, "b", warren.NodeDrained)
	testenv.Equal(t, "its owner", s.as(u).look().Node, "c")
	s.as(u).gives(`said.stdout`, `"hello"`)
}
