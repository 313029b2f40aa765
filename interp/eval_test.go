package interp_test

import (
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/interp"
)

func TestResultsAreJSON(t *testing.T) {
	s := start(t, interp.Config{})
	for code, want := range map[string]string{
		``:                         `null`,
		`1 + 1`:                    `2`,
		`await Promise.resolve(3)`: `3`,
		`Promise.resolve(4)`:       `4`,
		`({a: [1n, undefined], m: new Map([["k", new Set([1])]]), b: Uint8Array.of(7)})`: `{"a":["1",null],"m":{"k":[1]},"b":[7]}`,
		`new RangeError("no")`: `{"name":"RangeError","message":"no"}`,
		`"\ud800 é \0 😀"`:      `"\ud800 é \u0000 😀"`,
		`class A { #x = 5; get x() { return this.#x } }; new A()?.x ?? 0`: `5`,
		`Object.groupBy([1, 2, 3], n => n % 2)`:                           `{"0":[2],"1":[1,3]}`,
		`await Array.fromAsync((async function* () { yield 1 })())`:       `[1]`,
		`new Date(0).getHours() + Math.round(Date.now() / 1e13)`:          `0`,
	} {
		s.gives(code, want)
	}
	failed(t, s.eval(`const loop = {}; loop.loop = loop; loop`), warren.KindException, "circular")
}

func TestVariablesLastAndCanBeDeclaredAgain(t *testing.T) {
	s := start(t, interp.Config{})
	s.eval(`const a = await 1; let b = 2; var c = 3; function sum() { return a + b + c }; class K {}`)
	s.gives(`b++; sum()`, `7`)
	s.gives(`const a = 10; let b = 20; class K { static k = 100 }; sum() + K.k`, `133`)
	failed(t, s.eval(`b = 0; const never = missing()`), warren.KindException, "missing is not defined")
	s.gives(`const never = b; never`, `0`)
	s.eval(`const tools = 1, console = 2`)
	s.gives(`[typeof tools, typeof console.group]`, `["object","function"]`)
	start(t, interp.Config{}).gives(`typeof sum`, `"undefined"`)
}

func TestErrorsHaveTheirLines(t *testing.T) {
	s := start(t, later("ask"))
	failed(t, s.eval("1;\n2 +* 3"), warren.KindSyntax, "line 2: SyntaxError")
	failed(t, s.eval("function f() {\n  null.x\n}\nawait 1\nf()"), warren.KindException, "line 2: TypeError")
	e := s.eval("\n\n\nf()")
	failed(t, e, warren.KindException, "line 4: TypeError")
	testenv.Contains(t, e.Error.Stack, "f (eval-2:2:", "eval-3:4:")
	failed(t, s.eval(`JSON.parse("{")`), warren.KindException, "line 1: SyntaxError")
	failed(t, s.eval(`throw {code: 7}`), warren.KindException, "{code: 7}")
	failed(t, s.eval(`throw {get a() { throw 1 }}`), warren.KindException, "can't be shown")
	failed(t, s.eval(`await new Promise(() => {})`), warren.KindStalled, "nothing can settle")
	id := s.eval("\n\nawait tools.ask()").Pending[0].ID
	failed(t, s.resume(interp.Result{ID: id, Error: "no answer"}), warren.KindToolFailed, "line 3: ToolError: no answer")
}

func TestTheConsoleIsCaptured(t *testing.T) {
	s := start(t, interp.Config{})
	e := s.eval(`const o = {s: "x", n: [1n], m: new Map([[1, null]])}; o.o = o; console.log("a", 1, o); console.error(new Error("e")); null.x`)
	testenv.Equal(t, "the console", e.Console, "a 1 {s: \"x\", n: [1n], m: Map {1 => null}, o: [Circular]}\nError: e\n")
	e = s.eval(`Promise.reject(new Error("lost")); const p = Promise.reject("found"); await 1; await p.catch(() => {})`)
	testenv.Equal(t, "the next console", e.Console, "Unhandled rejection: lost\n")
}

func TestAScriptStartsWithNothing(t *testing.T) {
	s := start(t, interp.Config{})
	s.gives(`["require", "process", "fetch", "std", "os", "host", "lexicals", "WebAssembly", "setTimeout"].filter(n => n in globalThis)`, `[]`)
	s.gives(`Object.keys(tools)`, `[]`)
	for _, module := range []string{"fs", "std", "qjs:os", "/etc/passwd", "prelude"} {
		failed(t, s.eval(`await import("`+module+`")`), warren.KindException, "module")
	}
}

func TestSetupDefinesHelpers(t *testing.T) {
	s := start(t, interp.Config{Tools: []interp.Tool{echo}, Setup: `const twice = async n => 2 * await tools.echo(n)`})
	s.gives(`await twice(4)`, `8`)
	for setup, says := range map[string]string{`nope(`: "SyntaxError", `await tools.echo(1)`: "not granted"} {
		_, err := engine(t).New(interp.Config{Tools: []interp.Tool{echo}, Setup: setup})
		testenv.Fails(t, err, warren.ErrInvalid, "the setup failed", says)
	}
}

func TestAnotherEngineIsRefused(t *testing.T) {
	_, err := interp.Load(t.Context(), []byte("\x00asm\x01\x00\x00\x00"), "")
	testenv.Fails(t, err, warren.ErrInvalid, interp.EnginePackage, interp.EngineSHA256)
}
