package interp_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/interp"
)

const searchSchema = `{"type": "object", "required": ["query"], "additionalProperties": false,
	"properties": {"query": {"type": "string"}, "limit": {"type": "integer", "maximum": 10}}}`

func TestOnlyGrantedCallsWithGoodArgumentsReachTheHost(t *testing.T) {
	var reached []string
	search := interp.Tool{Name: "web.search", InputSchema: []byte(searchSchema), Call: func(_ context.Context, args json.RawMessage) (any, error) {
		reached = append(reached, string(args))
		return "found", nil
	}}
	s := start(t, interp.Config{Tools: []interp.Tool{search, echo}})
	for args, says := range map[string]string{
		``:                             "missing property 'query'",
		`{query: 1}`:                   "/query",
		`{query: "", limit: 11}`:       "maximum",
		`{query: "", limit: 1.5}`:      "want integer",
		`{query: "", Query: 1}`:        "'Query' not allowed",
		`"text"`:                       "want object",
		`{query: "", toJSON: () => 1}`: "want object",
		`{query: "", limit: JSON.rawJSON("1e99999999")}`: "1e99999999",
		`{get query() { throw "no" }}`:                   "not JSON",
	} {
		failed(t, s.eval(`await tools.web.search(`+args+`)`), warren.KindBadArguments, "line 1", "web.search", says)
	}
	failed(t, s.eval(`await tools.shell({})`), warren.KindNotGranted, "tools.shell is not granted", "echo, web.search")
	failed(t, s.eval(`await tools.web.post({})`), warren.KindNotGranted, "tools.web.post")
	failed(t, s.eval(`await tools.files.read({})`), warren.KindNotGranted, "tools.files")
	failed(t, s.eval("if (!tools.shell)\n(0)()"), warren.KindException, "not a function")
	s.gives(`let reads = 0; await tools.web.search({get query() { return reads++ ? 1 : "first" }})`, `"found"`)

	// A function that the script kept is worth nothing once its tool is gone.
	s.eval(`const kept = tools.web.search`)
	fewer := restore(t, s.save(), interp.Config{Tools: []interp.Tool{echo}})
	failed(t, fewer.eval(`await kept({query: ""})`), warren.KindNotGranted, "web.search")
	fewer.gives(`Object.keys(tools)`, `["echo"]`)
	testenv.Equal(t, "the calls", reached, []string{`{"query":"first"}`})
}

func TestCallsAreLimited(t *testing.T) {
	var made atomic.Int64
	count := interp.Tool{Name: "count", Call: func(context.Context, json.RawMessage) (any, error) { return made.Add(1), nil }}
	s := start(t, interp.Config{Tools: []interp.Tool{count}})
	failed(t, s.eval(`for (;;) await tools.count()`), warren.KindCallLimit, "256 calls")
	testenv.Equal(t, "calls", made.Swap(0), 256)
	s.gives(`const all = await Promise.allSettled(Array.from({length: 34}, () => tools.count())); all.map(r => r.reason?.kind).slice(31)`,
		`[null,"in_flight_limit","in_flight_limit"]`)
	testenv.Equal(t, "calls", made.Swap(0), 32)
	failed(t, s.eval(`await Promise.all(Array.from({length: 33}, () => tools.count()))`), warren.KindInFlightLimit, "32 calls")
	failed(t, s.eval(`await Promise.all(Array.from({length: 9}, () => tools.count("x".repeat(1e6))))`), warren.KindInFlightLimit, "bytes")
	testenv.Equal(t, "the calls of evaluations that failed at once", made.Load(), 0)
}

func TestGoToolsRunAtOnceAndEndWithTheEvaluation(t *testing.T) {
	var all sync.WaitGroup
	all.Add(5)
	ended := make(chan struct{})
	s := start(t, interp.Config{Tools: []interp.Tool{
		{Name: "meet", Call: func(_ context.Context, args json.RawMessage) (any, error) { all.Done(); all.Wait(); return args, nil }},
		{Name: "hang", Call: func(ctx context.Context, _ json.RawMessage) (any, error) { <-ctx.Done(); close(ended); return nil, nil }},
		{Name: "fail", Call: func(context.Context, json.RawMessage) (any, error) { return nil, errors.New("out of stock") }},
		{Name: "panic", Call: func(context.Context, json.RawMessage) (any, error) { panic("a bug") }},
	}})
	s.gives(`await Promise.all([1, 2, 3, 4, 5].map(tools.meet))`, `[1,2,3,4,5]`)
	s.gives(`await tools.fail().catch(e => [e instanceof ToolError, e.kind, e.tool, e.message])`, `[true,"tool_failed","fail","out of stock"]`)
	failed(t, s.eval(`await tools.panic()`), warren.KindToolFailed, "a bug")
	failed(t, s.eval(`await Promise.all([tools.hang(), tools.fail()])`), warren.KindToolFailed, "out of stock")
	<-ended
}

func TestAnEvaluationWaitsForCallsThatItDidNotAwait(t *testing.T) {
	s := start(t, later("notify"))
	e := s.eval(`tools.notify({n: 1}).then(console.log); "sent"`)
	testenv.Equal(t, "pending", e.Pending, []interp.Call{{ID: "call-1", Name: "notify", Args: []byte(`{"n":1}`)}})
	_, err := s.Eval(t.Context(), `1`)
	testenv.Fails(t, err, warren.ErrConflict, "still waits")
	e = s.resume(value("call-1", `"ok"`))
	done(t, e, `"sent"`)
	testenv.Equal(t, "the console", e.Console, "ok\n")
}

func TestBadAnswersChangeNothing(t *testing.T) {
	s := start(t, later("ask"))
	s.eval(`await tools.ask()`)
	for _, bad := range []interp.Result{value("call-2", `1`), value("call-01", `1`), value("1", `1`), value("call-1", `{`)} {
		_, err := s.Resume(t.Context(), value("call-1", `1`), bad)
		testenv.Fails(t, err, warren.ErrInvalid, bad.ID)
	}
	done(t, s.resume(value("call-1", `2`), value("call-1", `3`)), `2`)
	done(t, s.resume(value("call-1", `4`)), `2`)
}

func TestACancelledEvaluationStaysDead(t *testing.T) {
	s := start(t, later("ask"))
	s.eval(`let wake, n = 1; tools.ask().then(() => n = 100); await new Promise(r => wake = r); n++; "old"`)
	e, err := s.Cancel(t.Context())
	testenv.Must(t, err)
	failed(t, e, warren.KindCancelled)
	e = s.eval(`wake(); await tools.ask(); n`)
	testenv.Equal(t, "after a late answer", s.resume(value("call-1", `0`)), e)
	done(t, s.resume(value("call-2", `0`)), `2`)
}

// Whatever the order of answers, with repeats and restores among them, each call is seen once and gets its own.
func TestAnswersFindTheirCalls(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := start(t, later("double"))
		e := s.eval(`await Promise.all([1, 3, 5, 7].map(async n => await tools.double(await tools.double(n)) + await tools.double(n)))`)
		var given []interp.Result
		for e.Status == warren.EvaluationWaiting {
			call := e.Pending[random.IntN(len(e.Pending))]
			var n int
			testenv.Must(t, json.Unmarshal(call.Args, &n))
			if slices.ContainsFunc(given, func(r interp.Result) bool { return r.ID == call.ID }) {
				t.Fatalf("seed %d: %s is pending again", seed, call.ID)
			}
			given = append(given, value(call.ID, fmt.Sprint(2*n)))
			if random.IntN(2) == 0 {
				s = restore(t, s.save(), later("double"))
			}
			e = s.resume(given[len(given)-1], value(given[random.IntN(len(given))].ID, `-1`))
		}
		done(t, e, `[6,18,30,42]`)
		testenv.Equal(t, "calls", len(given), 12)
	}
}

func TestCheckingArgumentsIsBounded(t *testing.T) {
	const branch = `{"type": "object", "properties": {"args": {"items": {"$ref": "#"}}, "op": {"const": %q}}}`
	either := fmt.Sprintf(`[`+branch+`, `+branch+`, {"type": "string"}]`, "and", "or")
	nested := func(depth int) string {
		return fmt.Sprintf(`let f = "x"; for (let i = 0; i < %d; i++) f = {op: "or", args: [f]}; await tools.filter(f)`, depth)
	}
	filter := func(schema string, limit time.Duration) script {
		return start(t, interp.Config{Tools: []interp.Tool{{Name: "filter", InputSchema: []byte(schema)}}, Limits: interp.Limits{Time: limit}})
	}
	for _, schema := range []string{`{"oneOf": ` + either + `}`, `{"$schema": "http://json-schema.org/draft-07/schema#", "not": {"not": {"allOf": [{"$ref": "#/x"}, {"$ref": "#/x"}]}}, "x": {"oneOf": ` + either + `}}`} {
		testenv.Equal(t, "pending", len(filter(schema, time.Minute).eval(nested(4)).Pending), 1)
		failed(t, filter(schema, 50*time.Millisecond).eval(nested(60)), warren.KindTimeLimit)
	}
	failed(t, filter(`{"oneOf": `+either+`}`, time.Hour).eval(nested(60)), warren.KindBadArguments, "too many steps")
}
