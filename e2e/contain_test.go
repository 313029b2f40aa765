package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

const denyAll = `{"proxy_config":{"access_control":{"deny_list":["*"]}}}`

func TestAnAdminContainsASandboxWithoutReadingIt(t *testing.T) {
	t.Parallel()
	n, host := commonNode(t), newSite("outside")
	owner := newUser(t, n)
	key, err := n.Admin.CreateKey(t.Context(), client.KeySpec{User: "warden", Role: warren.RoleAdmin})
	must(t, err)
	admin := &user{t: t, node: n, name: key.User, key: key.Secret}
	owner.secret("TOKEN", host.name)
	sb := owner.create(client.SandboxSpec{
		RunConfig:   warren.RunConfig{EnvVars: map[string]string{"PRIVATE": "hush"}},
		ProxyConfig: &warren.ProxyConfig{Rules: []warren.ProxyRule{bearerRule("TOKEN", host.name)}},
	})
	box, recall := prefix+"/boxes/"+sb.ID, owner.remember(sb)

	for _, body := range []string{`{"name":"mine"}`, `{"proxy_config":{}}`, `{"proxy_config":{"access_control":{"allow_list":["*"]}}}`, denyAll[:len(denyAll)-1] + `,"idle_ttl_seconds":1}`} {
		admin.expect("PATCH", box, body, 403, "private")
	}
	reply := admin.expect("PATCH", box, denyAll, 200).body
	testenv.Equal(t, "the reply shows its variables or rules", strings.Contains(reply, "hush") || strings.Contains(reply, host.name), false)
	contains(t, owner.curl(sb, "-i http://"+host.name), "403", "deny_list")
	testenv.Equal(t, "its rules", len(owner.look(sb).ProxyConfig.Rules), 1)
	owner.awaitEvent(sb, "sandbox.network_changed", "Actor:warden")

	admin.expect("POST", box+"/pause", "", 204)
	testenv.Equal(t, "paused", owner.paused(sb), true)
	admin.expect("POST", box+"/start", "", 403, "private")
	admin.expect("GET", box+"/console", "", 403, "private")
	recall(owner)
	admin.expect("POST", box+"/stop", "", 204)
	testenv.Equal(t, "status", owner.status(sb), warren.SandboxStopped)
	owner.awaitEvent(sb, "sandbox.pause_requested", "Actor:warden")
	owner.awaitEvent(sb, "sandbox.stop_requested", "Actor:warden")
	owner.remove(sb)
	testenv.Equal(t, "who the log says deleted it", owner.awaitEvent(sb, "sandbox.deleted").Actor, "")
}

func TestClusterNodeWithoutAQuorumStopsAndCutsOffItsSandboxes(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.add("a")
	// Of two nodes only the first votes.
	lone := f.add("b")
	f.settle()
	u, witness := newUser(t, lone.Node), f.witness()
	here := client.SandboxSpec{Node: "b"}
	cut, stopped, halted := u.create(here), u.create(here), u.create(client.SandboxSpec{Node: "b", PreserveMemoryOnStop: true})
	recall := u.remember(halted)
	u.sh(stopped, "echo kept >/file")
	u.sh(cut, fmt.Sprintf("curl -sS --fail-with-body %s/before", witness.url))

	heal := f.isolate(lone)
	u.expect("POST", prefix+"/boxes", "", 503, "quorum")
	u.expect("PATCH", prefix+"/boxes/"+cut.ID, `{"proxy_config":{}}`, 503, "quorum")
	u.cli().ok("network", cut.Name, "--deny", "*")
	contains(t, u.curl(cut, "-i "+witness.url+"/after"), "403")
	for _, sb := range []warren.Sandbox{stopped, halted} {
		must(t, u.StopSandbox(t.Context(), sb.ID))
		testenv.Equal(t, "status", u.status(sb), warren.SandboxStopped)
		u.expect("POST", prefix+"/"+sb.ID+"/execute", `{"command":"true"}`, 503, "quorum")
	}
	testenv.Eventually(t, "the machine has ended", func() bool { return len(u.machinesOf(stopped)) == 0 })

	// The orders outlast the node's process.
	kill(t, lone.Node, heal)
	f.settle()
	far := u.via(f.named("a"))
	far.await(halted, "the cluster knows of the pause", func(sb warren.Sandbox) bool { return sb.Paused })
	far.await(stopped, "the cluster knows of the stop", func(sb warren.Sandbox) bool { return sb.Status == warren.SandboxStopped })
	far.await(cut, "the cluster knows of the cut", func(sb warren.Sandbox) bool { return sb.ProxyConfig != nil })
	contains(t, u.curl(cut, "-i "+witness.url+"/after"), "403")
	_, leaked := witness.callers("/after")
	testenv.Equal(t, "requests that got out after the cut", leaked, 0)
	recall(u)
	testenv.Equal(t, "the stopped one's file", u.sh(stopped, "cat /file"), "kept")
	u.rewire(cut, warren.ProxyConfig{})
	u.sh(cut, fmt.Sprintf("curl -sS --fail-with-body %s/again", witness.url))
}
