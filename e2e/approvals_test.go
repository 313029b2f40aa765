package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// pending returns the one approval that waits, once there is one.
func (u *user) pending() warren.Approval {
	u.t.Helper()
	var list []warren.Approval
	testenv.Eventually(u.t, "one approval is pending", func() bool {
		list, _ = u.Approvals(u.t.Context(), client.ApprovalFilter{Status: warren.ApprovalPending})
		return len(list) == 1
	})
	return list[0]
}

// begin starts a command. Its output comes once it has ended.
func (u *user) begin(sb warren.Sandbox, line string) <-chan string {
	output := make(chan string, 1)
	go func() {
		result, err := u.Run(u.t.Context(), sb.ID, client.Command{Line: line})
		output <- fmt.Sprint(result.Stdout, result.Stderr, err)
	}()
	return output
}

func TestCoreAPersonDecidesWhatLeavesTheAllowList(t *testing.T) {
	t.Parallel()
	testenv.Assets(t)
	listed, asked, trusted, port := newSite("listed"), newSite("asked"), newSite("trusted"), greeter(t)
	var announced sync.Map
	webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body struct{ Approval warren.Approval }
		if json.NewDecoder(r.Body).Decode(&body) == nil && r.Header.Get("X-Warren-Signature-JWT") != "" {
			announced.Store(body.Approval.ID, true)
		}
		if body.Approval.Host == trusted.name {
			_, _ = io.WriteString(w, `{"decision": "approve", "scope": "always"}`)
		}
	}))
	defer webhook.Close()
	n := ownNode(t, t.TempDir(), "--rule-of-two", "enforce", "--approval-webhook", webhook.URL)
	must(t, n.AwaitReady(t.Context()))
	u := newUser(t, n)
	c := u.cli()
	c.refuses(125, "enforces the rule of two", "run", "--sensitive")
	c.ok("run", "--name", "agent", "--sensitive", "--approvals", "--allow", listed.name)
	contains(t, c.ok("network", "agent"), "Sensitive data:     yes", "Open access:        no", "Person in the loop: yes")
	sb, err := u.Sandbox(t.Context(), "agent")
	must(t, err)
	contains(t, u.curl(sb, "https://"+listed.name), "listed over")

	// Nobody answers, the node is killed, and the same request then passes once.
	post := "curl -sSi -m 100 -d text=hello 'http://" + asked.name + "/post?a=b'"
	began, output := time.Now(), u.begin(sb, post)
	a := u.pending()
	contains(t, c.ok("approvals"), a.ID, "agent", "POST http://"+asked.name+"/post?a=b with 10 bytes")
	contains(t, c.ok("approvals", "show", a.ID), "| text=hello")
	contains(t, <-output, "403", "X-Warren-Approval: "+a.ID, "send it again")
	if time.Since(began) < 30*time.Second {
		t.Error("it was refused before its time")
	}
	if _, ok := announced.Load(a.ID); !ok || world.Asked(asked.name) {
		t.Error("the webhook didn't hear of it, or its name was looked up")
	}
	n.Signal(syscall.SIGKILL)
	must(t, n.Start(t.Context()))
	testenv.Equal(t, "after a restart", u.pending(), a)
	c.ok("approvals", "approve", a.ID)
	output = u.begin(sb, strings.Replace(post, "hello", "other", 1))
	c.ok("approvals", "deny", u.pending().ID)
	contains(t, <-output, "was denied")
	contains(t, u.sh(sb, post), "asked over")
	output = u.begin(sb, post)
	c.ok("approvals", "approve", u.pending().ID)
	contains(t, <-output, "asked over")
	testenv.Equal(t, "requests", asked.took(), []string{"/post", "/post"})

	// A connection is held whole, and a decision for good can be taken back.
	output = u.begin(sb, "curl -sS -m 100 https://"+asked.name)
	a = u.pending()
	testenv.Equal(t, "what is asked", []any{a.Protocol, a.Host, a.Port}, []any{"tls", asked.name, 443})
	c.ok("approvals", "approve", "--always", a.ID)
	contains(t, <-output+u.curl(sb, "https://"+asked.name+"/again"), "asked over HTTP/2.0 []<nil>asked over")
	c.ok("approvals", "deny", "--always", a.ID)
	contains(t, u.curl(sb, "https://"+asked.name), "approval "+a.ID+" was denied")
	output = u.begin(sb, talk+fmt.Sprint("talk ", asked.name, " ", port))
	c.ok("approvals", "approve", u.pending().ID)
	contains(t, <-output, "hello, you said hi")

	// An agent's key can't take a copy out from under the approvals.
	key, err := n.Admin.CreateKey(t.Context(), client.KeySpec{User: u.name, NoApprove: true})
	must(t, err)
	agent := *u
	agent.key = key.Secret
	u.capture(sb, client.CaptureSpec{Name: "copy", Memory: true})
	agent.expect("POST", prefix+"/boxes", `{"snapshot":"copy","proxy_config":{"access_control":{"allow_list":["`+asked.name+`"]}}}`, 403, "only a key that can approve")
	agent.expect("POST", "/v1/blueprints", `{"name":"built","snapshot":"copy"}`, 403, "only a key that can approve")
	agent.expect("POST", prefix+"/boxes", `{"snapshot":"copy"}`, 201, `"approvals":true`)
	agent.expect("POST", prefix+"/boxes", `{"name":"free","proxy_config":{"access_control":{"allow_list":["`+listed.name+`"]},"sensitive":true,"approvals":true,
		"callbacks":[{"match_hosts":["`+listed.name+`"],"url":"https://`+asked.name+`","ttl_seconds":60,"full_request":true}]}}`, 201)
	agent.expect("POST", prefix+"/boxes/free/restore", `{"snapshot":"copy"}`, 403, "only a key that can approve")
	contains(t, c.ok("run", "--snapshot", "copy", "--sensitive", "--json"), listed.name, `"approvals": true`)

	// A fork has its parent's settings, and none of its approvals.
	contains(t, u.curl(sb, "https://"+trusted.name), "trusted over")
	child := u.fork(sb, 1)[0]
	output = u.begin(child, "curl -sS -m 100 https://"+asked.name)
	testenv.Equal(t, "who asks", u.pending().SandboxID, child.ID)
	c.ok("network", child.Name, "--allow", asked.name)
	contains(t, <-output, "asked over")
	contains(t, c.ok("events", "agent", "--type", "approval"), "approval.requested", "approval.approved", "approval.used", "approval.denied", "by=webhook", "by="+u.name)
}
