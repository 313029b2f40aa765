package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func allowing(hosts ...string) *warren.ProxyConfig {
	return &warren.ProxyConfig{AccessControl: warren.AccessControl{AllowList: hosts}}
}

func fetchGoesThroughEgress(t *testing.T, n *nodeproc.Node) {
	u, api, other, outside, odd := newUser(t, n), newSite("api"), newSite("other"), newSite("outside"), newHostName("odd")
	world.Host(odd, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/huge":
			fmt.Fprint(w, strings.Repeat("x", 2<<20))
		case "/controls":
			fmt.Fprint(w, strings.Repeat("\x01", 1<<20))
		case "/mixed":
			fmt.Fprint(w, "\xef\xbb\xbfé€😀\xff")
		case "/cut":
			w.Header().Set("Content-Length", "100")
			fmt.Fprint(w, "short")
		case "/hang":
			<-r.Context().Done()
		default:
			body, _ := io.ReadAll(r.Body)
			w.Header().Set("X-Seen", r.Method+" "+r.Host+" "+r.Header.Get("X-Own")+" "+r.URL.RawQuery)
			w.WriteHeader(http.StatusTeapot)
			_, _ = w.Write(body)
		}
	})
	token, config := u.secret("TOKEN", api.name), allowing(api.name, other.name, odd)
	config.Rules = []warren.ProxyRule{bearerRule("TOKEN", api.name)}
	s := u.interpreter(fetching(false, config))
	s.eval(fmt.Sprintf(`const [api, other, outside, odd] = [%q, %q, %q, %q].map(host => "https://" + host)`, api.name, other.name, outside.name, odd))

	e := s.eval(`const all = await Promise.all(["/a", "/gzip"].map(path => fetch(api + path))); Promise.all(all.map(async r => await r.text() + r.headers.get("X-Echo")))`)
	contains(t, string(e.Result), `["api over HTTP/1.1 [`, `","api over HTTP/1.1 [`)
	contains(t, strings.Join(api.took(), ","), "/a Bearer "+token, "/gzip Bearer "+token)
	testenv.Equal(t, "the script saw the secret", strings.Contains(string(e.Result), token), false)
	testenv.Equal(t, "injections", s.events("credential.injected"), map[string]int{"": 2})

	s.gives(`const moved = await fetch(api + "/redirect?to=" + other + "/b", {headers: {authorization: "own"}}); [moved.redirected, await moved.text()]`, `[true,"other over HTTP/1.1 []"]`)
	threw(t, s.eval(`await fetch(api + "/redirect?to=" + outside)`), warren.KindDenied, "line 1", "not in the interpreter's allow list")
	testenv.Equal(t, "requests outside the list", outside.took(), nil)
	testenv.Equal(t, "refusals", s.events("connection.refused"), map[string]int{"": 1})

	s.gives(`const r = await fetch(odd + "?q=a é#b", {method: "put", headers: {"X-Own": 1, Host: "else.test"}, body: Uint8Array.of(255, 0)}); [r.status, r.ok, r.headers.get("x-seen"), await r.bytes()]`,
		fmt.Sprintf(`[418,false,"PUT %s 1 q=a%%20%%C3%%A9",[255,0]]`, odd))
	s.gives(`await (await fetch(odd.replace("https", "http"), {method: "POST", body: '{"é": 1}'})).json()`, `{"é":1}`)
	s.gives(`const mixed = await fetch(odd + "/mixed", null); [mixed.statusText, await mixed.text() === "é€😀\ufffd"]`, `["OK",true]`)
	// These are more than one step takes.
	s.gives(`(await Promise.all(Array(16).fill().map(async () => (await tools.fetch({url: odd + "/controls"})).body_base64.length))).at(-1)`, `1398104`)
	threw(t, s.eval(`await fetch(odd + "/huge")`), warren.KindOutputLimit, "1048576")
	threw(t, s.eval(`await fetch(odd + "/cut")`), warren.KindToolFailed, "cut short")
	threw(t, s.eval(`await fetch(odd + "/hang", {timeout_seconds: 0.5})`), warren.KindToolFailed, "timeout of 500ms")
	for _, args := range []string{`"file:///etc/passwd"`, `"https://a:b@c.test"`, `"/path"`, `odd, {method: "A B"}`, `odd, {headers: {a: "\r\n"}}`, `odd, {body: {}}`} {
		threw(t, s.eval(`await fetch(`+args+`)`), warren.KindBadArguments)
	}

	// Even a list that names it doesn't open the node's own address.
	address := strings.TrimPrefix(n.Endpoint, "http://")
	threw(t, u.interpreter(fetching(false, allowing(address))).eval(fmt.Sprintf(`await fetch(%q)`, n.Endpoint+"/healthz")), warren.KindDenied)
}

func get(s *site, path string) string {
	return fmt.Sprintf(`(await fetch("https://%s%s")).status`, s.name, path)
}

// withoutApproving returns the user, whose raw requests have a key that can't approve.
func (u user) withoutApproving() *user {
	key, err := u.node.Admin.CreateKey(u.t.Context(), client.KeySpec{User: u.name, NoApprove: true})
	must(u.t, err)
	u.key = key.Secret
	return &u
}

func callsWaitForAPerson(t *testing.T, n *nodeproc.Node) {
	u, listed, site := newUser(t, n), newSite("listed"), newSite("site")
	agent := u.withoutApproving()

	config := allowing(listed.name)
	config.Approvals = true
	s := u.interpreter(fetching(false, config))
	s.gives(get(listed, "/"), `200`)
	a := s.held(s.eval(get(site, "/one")))
	testenv.Equal(t, "what is asked", []any{a.InterpreterName, a.Tool, a.Host, a.Port, a.URL}, []any{s.Name, "fetch", site.name, 443, "https://" + site.name + "/one"})
	agent.expect("POST", "/v1/approvals/"+a.ID+"/approve", "", 403)
	agent.expect("POST", "/v1/interpreters/"+s.ID+"/resume", `{"results": [{"id": "call-2", "value": {}}]}`, 409, "answers itself")
	contains(t, u.cli().ok("approvals")+u.cli().ok("approvals", "show", a.ID), s.Name, "GET https://"+site.name+"/one", "Its arguments:")
	testenv.Equal(t, "requests before the approval", site.took(), nil)
	ended(t, s.approve(a, warren.Once), `200`)

	a = s.held(s.eval(get(site, "/one")))
	_, err := u.Deny(t.Context(), a.ID, warren.Once)
	must(t, err)
	threw(t, s.outcome(), warren.KindDenied, a.ID)

	a = s.held(s.eval(get(site, "/withdrawn")))
	s.got(u.CancelEvaluation(t.Context(), s.ID))
	u.expect("GET", "/v1/approvals/"+a.ID, "", 404)

	ended(t, s.approve(s.held(s.eval(get(site, "/two")+" + "+get(site, "/three"))), warren.Always), `400`)
	testenv.Equal(t, "requests", site.took(), []string{"/one", "/two", "/three"})
	fork, err := u.ForkInterpreter(t.Context(), s.ID, "")
	must(t, err)
	twin := script{fork, u}
	twin.held(twin.eval(get(site, "/fork")))
	must(t, u.DeleteInterpreter(t.Context(), fork.ID))
	u.expect("GET", "/v1/approvals?status=pending", "", 200, `"items":[]`)
	testenv.Equal(t, "decisions", []any{s.events("approval.approved"), s.events("approval.denied")}, []any{map[string]int{"fetch": 2}, map[string]int{"fetch": 1}})

	own := u.interpreter(warren.InterpreterSpec{Tools: []warren.Tool{{Name: "pay", NeedsApproval: true}}, Limits: warren.InterpreterLimits{CallsInFlight: 40}})
	e := own.eval(`await tools.pay({to: "<x>"})`)
	a = own.held(e)
	testenv.Equal(t, "what is asked, and pending", []any{a.Tool, a.Body, len(e.Pending)}, []any{"pay", `{"to":"<x>"}`, 0})
	agent.expect("POST", "/v1/interpreters/"+own.ID+"/resume", `{"results": [{"id": "call-1"}]}`, 409, "held for approval")
	testenv.Equal(t, "pending once approved", len(own.approve(a, warren.Once).Pending), 1)
	ended(t, own.answer("call-1", `"paid"`), `"paid"`)
	threw(t, own.eval(`await Promise.all(Array(33).fill().map(() => tools.pay()))`), warren.KindInFlightLimit, "wait for a person")
}

func sandboxesStayWithinTheGrant(t *testing.T, n *nodeproc.Node) {
	u, site := newUser(t, n), newSite("api")
	lent, kept := u.create(client.SandboxSpec{Name: "lent"}), u.create(client.SandboxSpec{Name: "kept"})
	u.secret("TOKEN", site.name)
	spec := fetching(true, allowing(site.name))
	spec.ProxyConfig.Rules = []warren.ProxyRule{bearerRule("TOKEN", site.name)}
	spec.Capabilities.Sandbox, spec.Limits.OutputBytes = &warren.SandboxCapability{MaxSandboxes: 2, Sandboxes: []string{"lent"}}, 1000
	s := u.interpreter(spec)

	s.gives(`const run = (sandbox, command, more) => tools.sandbox.run({sandbox, command, ...more});
		await run("lent", "cat > note; echo $A $PWD; echo é >&2; exit 3", {stdin: "left", env: {A: "b"}, cwd: "/srv"})`,
		`{"exit_code":3,"stdout":"b /srv\n","stderr":"é\n","timed_out":false,"truncated":false}`)
	s.gives(`const flood = await run("lent", "yes | head -c 99999"); [flood.stdout.length, flood.truncated]`, `[1000,true]`)
	s.gives(`const slow = await run("lent", "sleep 999", {timeout_seconds: 0.2}); [slow.exit_code, slow.timed_out]`, `[124,true]`)
	for code, says := range map[string]string{
		`run("kept", "true")`:                        "was lent none",
		`sandbox.fork({sandbox: "` + kept.ID + `"})`: "was lent none",
		`sandbox.delete({sandbox: "lent"})`:          "only lent",
		`sandbox.create({snapshot: "other"})`:        "one of system/default",
		`sandbox.create({proxy_config: {}})`:         "not allowed",
		`run("lent", "true", {cwd: "up"})`:           "absolute",
	} {
		threw(t, s.eval("await "+code), warren.KindBadArguments, says)
	}

	s.gives(`const [fork] = await sandbox.fork({sandbox: "lent"}); (await run(fork.id, "cat /srv/note")).stdout`, `"left"`)
	s.gives(`const made = await Promise.allSettled([sandbox.create(), sandbox.create()]); made.map(r => /max_sandboxes is 2/.test(r.reason)).sort()`, `[false,true]`)
	threw(t, s.eval(`await sandbox.fork({sandbox: fork.name})`), warren.KindToolFailed, "max_sandboxes is 2")
	e := s.eval(`const fresh = made.find(r => r.value).value; await run(fresh.id, "curl -s https://` + site.name + `/x", {timeout_seconds: 600}); fresh`)
	fresh := u.look(decode[warren.Sandbox](t, string(e.Result)))
	testenv.Equal(t, "a command's request, which has no credentials", site.took(), []string{"/x"})
	testenv.Equal(t, "its config, and its maker", []any{fresh.ProxyConfig, fresh.InterpreterID}, []any{allowing(site.name), s.ID})
	s.gives(`await sandbox.delete({sandbox: fork.id})`, `null`)

	// Cancelling ends a command, and deleting the interpreter leaves its sandboxes.
	s.got(u.BeginEval(t.Context(), s.ID, `await run("lent", "echo $$ > /pid; exec sleep 999", {timeout_seconds: 999})`))
	u.sh(lent, `until [ -s /pid ]; do sleep 0.1; done`)
	s.got(u.CancelEvaluation(t.Context(), s.ID))
	u.sh(lent, `while kill -0 $(cat /pid); do sleep 0.1; done`)
	must(t, u.DeleteInterpreter(t.Context(), s.ID))
	testenv.Equal(t, "its sandbox", u.status(fresh), warren.SandboxReady)

	// A key that can't approve gains nothing from an interpreter that another made.
	u.rewire(kept, warren.ProxyConfig{Approvals: true})
	u.cli().ok("snapshot", "capture", "guarded", "kept")
	u.cli().ok("js", "create", "wide", "--sandbox", "--snapshot", "guarded", "--allow", site.name)
	u.withoutApproving().expect("POST", "/v1/interpreters/wide/eval", `{"code": "await sandbox.create()"}`, 200, "only a key that can approve")

	asked := u.interpreter(warren.InterpreterSpec{Capabilities: warren.Capabilities{Sandbox: &warren.SandboxCapability{NeedsApproval: true, Sandboxes: []string{"lent"}}}})
	a := asked.held(asked.eval(`(await sandbox.run({sandbox: "lent", command: "echo yes"})).stdout`))
	testenv.Equal(t, "what is asked", []string{a.Tool, a.Body}, []string{"sandbox.run", `{"sandbox":"lent","command":"echo yes"}`})
	ended(t, asked.approve(a, warren.Once), `"yes\n"`)
}

func theRuleOfTwoHoldsForScripts(t *testing.T, n *nodeproc.Node) {
	u, site := newUser(t, n), newSite("site")
	marked := allowing(site.name)
	marked.Sensitive = true
	u.create(client.SandboxSpec{Name: "marked", ProxyConfig: marked})
	// Neither has all three, and the script can carry data from one to the other.
	spec := fetching(false, nil)
	spec.Capabilities.Sandbox = &warren.SandboxCapability{Sandboxes: []string{"marked"}}
	s := u.interpreter(spec)
	contains(t, s.RuleOfTwo.Warning, "sensitive data, open access and no person")
	testenv.Equal(t, "warnings", s.events("interpreter.warning"), map[string]int{"": 1})

	must(t, n.Restart(t.Context(), "--rule-of-two", "enforce"))
	must(t, n.AwaitReady(t.Context()))
	_, err := u.CreateInterpreter(t.Context(), spec)
	fails(t, err, warren.ErrInvalid, "enforces the rule of two")
	s.held(s.eval(`await fetch("https://` + site.name + `")`))
	spec.Capabilities.Fetch.NeedsApproval = true
	_, err = u.CreateInterpreter(t.Context(), spec)
	fails(t, err, warren.ErrInvalid, "it and its sandboxes")
	spec.ProxyConfig = allowing(site.name)
	testenv.Equal(t, "with a list", *u.interpreter(spec).RuleOfTwo, warren.RuleOfTwo{SensitiveData: true, NoPersonInLoop: true})
	testenv.Equal(t, "with a person", *u.interpreter(fetching(true, &warren.ProxyConfig{Sensitive: true})).RuleOfTwo, warren.RuleOfTwo{SensitiveData: true, OpenAccess: true})
}
