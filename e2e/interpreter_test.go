package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestInterpreters(t *testing.T) {
	t.Parallel()
	n := ownNode(t, t.TempDir())
	must(t, n.AwaitReady(t.Context()))
	for _, test := range []struct {
		name string
		run  func(*testing.T, *nodeproc.Node)
	}{
		{"a caller answers its own tools over plain HTTP", callerAnswersItsTools},
		{"bad requests are refused by name", badInterpretersAreRefused},
		{"they are private", interpretersArePrivate},
		{"hostile scripts end while others carry on", hostileScriptsEnd},
		{"a script that loses its worker fails and keeps its variables", aScriptLosesItsWorker},
		{"a changed state is refused", aChangedStateIsRefused},
		{"the command line", jsOnTheCommandLine},
		{"fetch goes through the egress policy", fetchGoesThroughEgress},
		{"calls wait for a person", callsWaitForAPerson},
		{"sandboxes are used within the grant", sandboxesStayWithinTheGrant},
		{"the example finishes after a kill", theExampleFinishesAfterAKill},
		{"no call is made twice wherever the node is killed", noCallIsMadeTwice},
		{"a restored catalog repeats nothing", aRestoredCatalogRepeatsNothing},
		{"the rule of two holds for the whole", theRuleOfTwoHoldsForScripts},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, n) })
	}
}

func callerAnswersItsTools(t *testing.T, n *nodeproc.Node) {
	u := newUser(t, n)
	made := u.expect("POST", "/v1/interpreters", `{"tools": [{"name": "ask", "input_schema": {"type": "object", "required": ["q"]}}]}`, 201, `"status":"idle"`)
	path := "/v1/interpreters/" + decode[warren.Interpreter](t, made.body).ID
	says := func(route, body, want string) {
		t.Helper()
		testenv.Equal(t, route+" "+body, strings.TrimSpace(u.expect("POST", path+route, body, 200).body), want)
	}
	says("/eval", `{"code": "console.log('<hi>'); const both = await Promise.allSettled([tools.ask({q: 1}), tools.ask({q: '<'})]); both.map(r => r.value ?? r.reason.message)"}`,
		`{"status":"waiting","result":null,"pending":[{"id":"call-1","name":"ask","args":{"q":1}},{"id":"call-2","name":"ask","args":{"q":"<"}}],"console":"<hi>\n","error":null}`)
	u.expect("POST", path+"/eval", `{"code": "1"}`, 409, "still waits")
	u.expect("POST", path+"/resume", `{"results": [{"id": "call-1", "value": 0}, {"id": "call-3"}]}`, 422, `no call \"call-3\"`)
	u.expect("POST", path+"/resume", `{"results": [{"id": "call-1", "value": 0, "error": "x"}]}`, 422, "not both")
	fork := decode[warren.Interpreter](t, u.expect("POST", path+"/fork", `{"name": "twin"}`, 201, `"status":"waiting"`).body)
	for range 2 {
		says("/resume", `{"results": [{"id": "call-1", "value": {"a": 1}}]}`,
			`{"status":"waiting","result":null,"pending":[{"id":"call-2","name":"ask","args":{"q":"<"}}],"console":"<hi>\n","error":null}`)
	}
	for _, second := range []string{`"error": "no"`, `"value": "too late"`} {
		says("/resume", `{"results": [{"id": "call-2", `+second+`}]}`, `{"status":"done","result":[{"a":1},"no"],"pending":[],"console":"<hi>\n","error":null}`)
	}
	says("/eval", `{"code": "both.length"}`, `{"status":"done","result":2,"pending":[],"console":"","error":null}`)
	u.expect("POST", path+"/eval", `{"code": "\nawait tools.ask({})"}`, 200, `"status":"failed"`, `"pending":[]`, `"kind":"bad_arguments"`, `"line":2`)
	u.expect("POST", path+"/eval", `{"code": "await tools.fetch({url: 'x'})"}`, 200, `"kind":"not_granted"`)
	u.expect("POST", path+"/eval", `{"code": "[typeof fetch, typeof sandbox]"}`, 200, `["undefined","undefined"]`)
	u.expect("GET", path+"/declarations", "", 200, "ask(args: ")

	// Of answers that race, one counts.
	twin := script{fork, u}
	twin.answer("call-1", `"twin"`)
	var racers sync.WaitGroup
	results := make([]string, 8)
	for i := range results {
		racers.Go(func() { results[i] = string(twin.answer("call-2", fmt.Sprint(i)).Result) })
	}
	racers.Wait()
	contains(t, results[0], `["twin",`)
	testenv.Equal(t, "what each was told", strings.Join(results, ""), strings.Repeat(results[0], len(results)))

	twin.eval(`var kept = 1; await tools.ask({q: 0})`)
	threw(t, twin.got(u.CancelEvaluation(t.Context(), "twin")), warren.KindCancelled)
	twin.gives(`kept`, `1`)
	twin.file(n)
	must(t, u.DeleteInterpreter(t.Context(), "twin"))
	testenv.Eventually(t, "its state is gone", func() bool { return len(twin.files(n)) == 0 })
	u.expect("POST", "/v1/interpreters/twin/eval", `{"code": "1"}`, 404, "no interpreter")
}

func badInterpretersAreRefused(t *testing.T, n *nodeproc.Node) {
	u := newUser(t, n)
	u.interpreter(warren.InterpreterSpec{Name: "taken"})
	u.expect("POST", "/v1/interpreters", `{"name": "taken"}`, 409, "already have")
	for body, says := range map[string]string{
		`{"tool": []}`:               `unknown field \"tool\"`,
		`{"name": "a b"}`:            "can't be a name",
		`{"tools": [{"name": "1"}]}`: "can't name a tool",
		`{"tools": [{"name": "a", "input_schema": {"type": 1}}]}`:       "input schema of a",
		`{"tools": [{"name": "fetch"}], "capabilities": {"fetch": {}}}`: "two tools are named fetch",
		`{"capabilities": {"fetch": true}}`:                             "capabilities.fetch needs an object",
		`{"capabilities": {"sandbox": {"snapshots": ["absent"]}}}`:      "absent",
		`{"capabilities": {"sandbox": {"sandboxes": ["absent"]}}}`:      "no sandbox",
		`{"capabilities": {"sandbox": {"mem_bytes": 5}}}`:               "mem_bytes is 5",
		`{"limits": {"mem_bytes": 1000000000}}`:                         "256 MiB",
		`{"limits": {"running_seconds": -1}}`:                           "from 0.01 to 60",
		`{"delete_after_idle_seconds": -1}`:                             "0 for never",
		`{"proxy_config": {"access_control": {"allow_list": ["/"]}}}`:   "allow_list",
	} {
		u.expect("POST", "/v1/interpreters", body, 422, says)
	}
	u.expect("POST", "/v1/interpreters/taken/eval", `{}`, 422, "code is missing")
	u.expect("POST", "/v1/interpreters/taken/eval?wait_seconds=601", `{"code": ""}`, 422, "wait_seconds")
	list, err := u.Interpreters(t.Context(), client.Filter{})
	must(t, err)
	testenv.Equal(t, "interpreters", len(list), 1)
}

func interpretersArePrivate(t *testing.T, n *nodeproc.Node) {
	s, other := newUser(t, n).interpreter(warren.InterpreterSpec{Name: "mine", ProxyConfig: &warren.ProxyConfig{Description: "hidden"}}), newUser(t, n)
	admin := &user{Client: n.Admin, t: t, node: n, key: n.AdminKey}
	path := "/v1/interpreters/" + s.ID
	for _, route := range []string{"POST /eval", "POST /resume", "POST /cancel", "POST /fork", "GET /evaluation", "GET /declarations"} {
		method, below, _ := strings.Cut(route, " ")
		body := map[string]string{"/eval": `{"code": "1"}`}[below]
		other.expect(method, path+below, body, 404)
		admin.expect(method, path+below, body, 403, "private")
	}
	other.expect("GET", path, "", 404)
	other.expect("DELETE", path, "", 404)
	other.expect("GET", "/v1/interpreters", "", 200, `"items":[]`)
	other.expect("GET", "/v1/interpreters?all=true", "", 403)
	testenv.Equal(t, "an admin sees its config", strings.Contains(admin.expect("GET", path, "", 200, "mine").body, "hidden"), false)
	admin.expect("DELETE", path, "", 204)
	testenv.Equal(t, "its owner is told", s.events("interpreter.delete_requested"), map[string]int{"": 1})
}

func hostileScriptsEnd(t *testing.T, n *nodeproc.Node) {
	u, neighbour := newUser(t, n), newUser(t, n).interpreter(warren.InterpreterSpec{})
	neighbour.eval(`let n = 0`)
	var hostile sync.WaitGroup
	for code, kind := range map[string]warren.ErrorKind{
		`for (;;);`:                            warren.KindTimeLimit,
		`for (;;) await 0`:                     warren.KindTimeLimit,
		`/^(a+)+$/.test("a".repeat(64) + "b")`: warren.KindTimeLimit,
		`Array.prototype.reverse.call({length: 2 ** 53 - 1})`:      warren.KindTimeLimit,
		`for (const all = []; ; ) all.push(new Uint8Array(1e6))`:   warren.KindMemoryLimit,
		`(function f() { f() })()`:                                 warren.KindStackLimit,
		`"x".repeat(2e6)`:                                          warren.KindOutputLimit,
		`await Promise.all(Array(33).fill().map(() => tools.a()))`: warren.KindInFlightLimit,
	} {
		spec := asking("a")
		if spec.Limits.RunningSeconds = 60; kind == warren.KindTimeLimit {
			spec.Limits.RunningSeconds = 1
		}
		s := u.interpreter(spec)
		hostile.Go(func() {
			t.Run(code, func(t *testing.T) {
				s := s.as(u.in(t))
				threw(t, s.eval(code), kind)
				s.gives(`1`, `1`)
			})
		})
	}
	for i := 1; i <= 5; i++ {
		neighbour.gives(`++n`, fmt.Sprint(i))
	}
	hostile.Wait()

	spec := asking("a")
	spec.Limits.Calls = 2
	s := u.interpreter(spec)
	s.eval(`for (;;) await tools.a()`)
	s.answer("call-1", `0`)
	threw(t, s.answer("call-2", `0`), warren.KindCallLimit, "2 calls")
}

func aScriptLosesItsWorker(t *testing.T, n *nodeproc.Node) {
	spec := asking("ask")
	spec.Limits.RunningSeconds = 60
	s := newUser(t, n).interpreter(spec)
	s.eval(`var kept = 1; await tools.ask(); kept = 2; for (;;);`)
	outcome := make(chan warren.Evaluation, 1)
	go func() { outcome <- s.answer("call-1", `0`) }()
	// The step is tried in two workers. A third, which only ends the evaluation, is never busy for long.
	testenv.Eventually(t, "the evaluation ends", func() bool {
		for _, proc := range workers(n) {
			stat, _ := os.ReadFile(proc + "/stat")
			if fields := strings.Fields(string(stat)); len(fields) > 13 {
				pid, _ := strconv.Atoi(filepath.Base(proc))
				if ticks, _ := strconv.Atoi(fields[13]); ticks > 100 {
					_ = syscall.Kill(pid, syscall.SIGKILL)
				}
			}
		}
		return len(outcome) > 0
	})
	threw(t, <-outcome, warren.KindCrashed, "killed")
	s.gives(`kept`, `1`)
}

func aChangedStateIsRefused(t *testing.T, n *nodeproc.Node) {
	u := newUser(t, n)
	s := u.interpreter(asking("ask"))
	s.eval(`await tools.ask()`)
	path := s.file(n)
	good, err := os.ReadFile(path)
	must(t, err)
	flipped := append([]byte{}, good...)
	flipped[len(good)/2] ^= 1
	for _, bad := range [][]byte{flipped, good[:len(good)-1], nil} {
		must(t, os.WriteFile(path, bad, 0o600))
		_, err := u.Resume(t.Context(), s.ID, warren.ToolResult{ID: "call-1"})
		fails(t, err, warren.ErrConflict, "refused", "changed or cut short")
	}
	must(t, os.WriteFile(path, good, 0o600))
	ended(t, s.answer("call-1", `7`), `7`)
}

func jsOnTheCommandLine(t *testing.T, n *nodeproc.Node) {
	c := newUser(t, n).cli()
	testenv.Equal(t, "-e", c.ok("js", "-e", `console.log("a\x1b[2J"); ({n: 6 * input.n})`, "--input", "n=7"), "a?[2J\n"+`{"n":42}`)
	stdout, stderr := c.run(1, "\ufeff#!/usr/bin/env warren\r\nconsole.log(1)\r\nnull.x", "js")
	contains(t, stdout+stderr, "1\nline 3: TypeError")
	c.refuses(1, "time limit of 50ms", "js", "--max-time", "50ms", "-e", "for (;;);")
	c.refuses(1, "--lend needs --sandbox", "js", "--lend", "dev", "-e", "1")
	c.refuses(1, "has no =", "js", "--input", "n", "-e", "1")
	c.refuses(1, "isn't granted", "js", "--ask", "fetch", "-e", "1")
	c.refuses(1, "give code with -e", "js", "1 + 1")
	testenv.Equal(t, "what is left", c.ok("js", "ls", "--json"), "[]")

	must(t, os.WriteFile(filepath.Join(c.dir, "tools.json"), []byte(`[{"name": "ask", "description": "Asks."}]`), 0o600))
	c.ok("js", "create", "agent", "--tools", "tools.json", "--fetch", "--sandbox")
	contains(t, c.ok("js", "types", "agent"), "/** Asks. */", "declare function fetch", "declare const sandbox", "exit_code: number")
	stdout, _ = c.run(3, "", "js", "eval", "agent", "-e", `const got = await tools.ask({q: 1}); got + 1`)
	testenv.Equal(t, "pending", stdout, `call-1 ask {"q":1}`+"\n")
	contains(t, c.ok("js", "ls"), "agent", "waiting")
	c.ok("js", "fork", "agent", "twin")
	c.refuses(1, "not JSON", "js", "answer", "agent", "call-1", "yes")
	testenv.Equal(t, "the result", c.ok("js", "answer", "agent", "call-1", "41"), "42")
	c.refuses(1, "ToolError: no", "js", "answer", "twin", "call-1", "--error", "no")
	c.ok("js", "rm", "agent", "twin")
}
