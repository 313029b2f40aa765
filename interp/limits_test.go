package interp_test

import (
	"context"
	"encoding/json"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/interp"
)

func TestHostileScriptsEndWithTheirErrors(t *testing.T) {
	for kind, scripts := range map[warren.ErrorKind][]string{
		warren.KindTimeLimit: {
			`for (;;);`,
			`for (;;) try { for (;;); } catch {} finally { continue }`,
			`for (;;) await 0`,
			`(function again() { Promise.resolve().then(again) })()`,
			`/^(a+)+$/.test("a".repeat(64) + "b")`,
			`Array.prototype.reverse.call({length: 2 ** 53 - 1})`,
			`Array.prototype.indexOf.call({length: 2 ** 53 - 1}, 1)`,
			`const big = 7n ** 300000n; for (;;) big.toString()`,
			`"a".repeat(2e7).indexOf("a".repeat(1e6) + "b")`,
			`const bytes = new Uint8Array(4e7); for (;;) bytes.copyWithin(1, 0)`,
			`for (;;) await tools.echo(1).catch(() => {})`,
			`for (;;) console.log("flood")`,
			`({toJSON() { for (;;); }})`,
			`throw {get a() { for (;;); }}`,
		},
		warren.KindMemoryLimit: {
			`const all = []; for (;;) all.push({a: all.length})`,
			`const all = []; for (;;) try { all.push(new Uint8Array(1e6)) } catch {}`,
			`"x".repeat(1e9)`,
			`new ArrayBuffer(2 ** 31 - 1)`,
			`Array(2e4).fill("x".repeat(2e4))`,
		},
		warren.KindStackLimit: {
			`(function f() { f() })()`,
			`await (async function f() { await f() })()`,
			`let deep = []; for (let i = 0; i < 1e5; i++) deep = [deep]; deep.flat(Infinity)`,
			`let p = {}; for (let i = 0; i < 1e5; i++) p = new Proxy(p, {}); p.x`,
			`JSON.parse("[".repeat(1e6))`,
			`eval("(".repeat(1e6))`,
			`new RegExp("(?:".repeat(1e6))`,
		},
		warren.KindOutputLimit: {
			`"x".repeat(2e6)`,
			`await tools.echo("x".repeat(2e6))`,
		},
	} {
		for _, code := range scripts {
			t.Run(code, func(t *testing.T) {
				limits := interp.Limits{Time: time.Minute}
				if kind == warren.KindTimeLimit {
					limits.Time = 150 * time.Millisecond
				}
				s := start(t, interp.Config{Tools: []interp.Tool{echo}, Limits: limits})
				s.eval(`var kept = 42`)
				failed(t, s.eval(code), kind, "limit")
				s.gives(`await tools.echo(kept)`, `42`)
			})
		}
	}
}

func TestAStoppedScriptLeavesNoTraceButItsConsole(t *testing.T) {
	s := start(t, interp.Config{Limits: interp.Limits{MemoryBytes: 4 << 20}})
	s.eval(`let n = 1`)
	e := s.eval(`n = 2; console.log("so far"); new Uint8Array(5 << 20)`)
	failed(t, e, warren.KindMemoryLimit, "4 MiB")
	testenv.Equal(t, "the console", e.Console, "so far\n")
	s.gives(`[n, new Uint8Array(1 << 20).length]`, `[1,1048576]`)
	failed(t, s.eval(`new Uint8Array(3 << 20)`), warren.KindMemoryLimit)
}

func TestGarbageDoesNotCountAgainstMemory(t *testing.T) {
	s := start(t, interp.Config{Tools: []interp.Tool{echo}, Limits: interp.Limits{MemoryBytes: 3 << 20, Calls: 1e6, Time: time.Minute}})
	s.gives(`for (let i = 0; i < 2e4; i++) { const o = {}; o.o = o; console.log(i); await tools.echo(i); await Promise.reject(o).catch(() => {}) }; 1`, `1`)
	for range 3000 {
		s.gives(`const a = await tools.echo([1]); a`, `[1]`)
	}
}

func TestASpinningScriptHoldsUpNobodyAndCanBeCancelled(t *testing.T) {
	began := make(chan struct{})
	begin := interp.Tool{Name: "begin", Call: func(context.Context, json.RawMessage) (any, error) { close(began); return nil, nil }}
	spinner := start(t, interp.Config{Tools: []interp.Tool{begin}, Limits: interp.Limits{Time: time.Hour}})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		<-began
		for range 10 {
			// A collection has to stop every goroutine.
			runtime.GC()
			start(t, interp.Config{}).gives(`6 * 7`, `42`)
		}
	}()
	e, err := spinner.Eval(ctx, `await tools.begin(); Array.prototype.reverse.call({length: 2 ** 53 - 1})`)
	testenv.Fails(t, err, context.Canceled)
	failed(t, e, warren.KindCancelled)
	spinner.gives(`1`, `1`)
}

func TestWaitingIsFreeAndRunningAddsUpAcrossRestores(t *testing.T) {
	config := later("ask")
	config.Limits.Time = time.Second
	s := start(t, config)
	e := s.eval(`for (;;) { await tools.ask(); for (const end = Date.now() + 300; Date.now() < end;); }`)
	time.Sleep(config.Limits.Time)
	steps := 0
	for ; e.Status == warren.EvaluationWaiting && steps < 5; steps++ {
		s = restore(t, s.save(), config)
		e = s.resume(value(e.Pending[0].ID, `0`))
	}
	failed(t, e, warren.KindTimeLimit, "1s")
	testenv.Equal(t, "it ran after the wait", steps > 1, true)
	s.gives(`2`, `2`)
}

func TestTheConsoleIsCutAtTheOutputLimit(t *testing.T) {
	e := start(t, interp.Config{Limits: interp.Limits{OutputBytes: 101}}).eval(`for (let i = 0; i < 99; i++) console.log("éééé"); 1`)
	done(t, e, `1`)
	testenv.Equal(t, "the console", e.Console, strings.Repeat("éééé\n", 11)+"é\n[the console is cut here, at the output limit of 101 bytes]\n")
}

func TestImpossibleLimitsAreRefused(t *testing.T) {
	for _, limits := range []interp.Limits{{MemoryBytes: 1000}, {MemoryBytes: 1 << 40}, {Time: -1}, {Calls: -1}} {
		_, err := engine(t).New(interp.Config{Limits: limits})
		testenv.Fails(t, err, warren.ErrInvalid, "limit")
	}
}
