package quickjs

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/interp/internal/wasm"
)

// varied uses many kinds of bytecode and of value, and neither the clock nor random numbers.
const varied = `
class Shape { #sides; static made = 0; constructor(n) { this.#sides = n; Shape.made++ } get sides() { return this.#sides } }
class Square extends Shape { constructor() { super(4) } }
function* upTo(n) { try { for (let i = 0; i < n; i++) yield i } finally { out.push("closed") } }
const out = [], fib = (n) => (n < 2 ? n : fib(n - 1) + fib(n - 2));
let seed = 1, text = "";
const next = () => (seed = (seed * 48271) % 2147483647);
for (const i of upTo(3000)) {
  const cycle = { i, shape: new Square(), [Symbol()]: BigInt(next()) ** 3n };
  cycle.self = cycle;
  const { i: copy, ...rest } = cycle;
  switch (next() % 4) {
    case 0: text += (copy << 3 ^ ~i >>> 1) + ","; break;
    case 1: try { rest.none.deeper } catch (e) { text += e.name?.[0] ?? typeof e } break;
    case 2: for (const key in rest) text += key in cycle && delete rest[key] ? key[0] : "?"; break;
    default: text += (-i / 7).toFixed(2) + rest.shape.sides;
  }
}
const edges = [0, -0, 1, -7, 7.5, 2 ** 31, 2 ** 53 + 2, 2 ** 62, 2 ** 63, 2 ** 70, 1e300, NaN, Infinity, 48271 * 2147483646];
out.push(edges.flatMap((a) => edges.map((b) => (Object.is(a % b, -0) ? "-0" : a % b))).join());
out.push(fib(15), Shape.made, text.replace(/(\d)\.(\d+)/g, (_, a, b) => b + a).length);
out.push(JSON.parse(JSON.stringify(Array.from({ length: 500 }, next).sort((a, b) => a - b)))[250]);
out.push(await Promise.all([...new Map([[1, 2]]).keys()].map(async (n) => new Float64Array([n, 0.5]).join())));
out`

// listener keeps the last message.
type listener struct {
	message Message
	text    string
}

func (*listener) Tick() error { return nil }

func (l *listener) Receive(message Message, text []byte) string {
	*l = listener{message, string(text)}
	return ""
}

func knownBuild(t *testing.T) []byte {
	module, err := os.ReadFile(testenv.Engine(t))
	testenv.Must(t, err)
	return module
}

func TestTheRewrittenEngineLeavesTheSameMemory(t *testing.T) {
	original, err := compile(t.Context(), knownBuild(t), "")
	testenv.Must(t, err)
	defer original.Close()
	rewritten, err := Load(t.Context(), knownBuild(t), "")
	testenv.Must(t, err)
	defer rewritten.Close()
	run := func(e *Engine) (heard listener, memory []byte) {
		m, err := e.Start(original.Fresh(), 64<<20)
		testenv.Must(t, err)
		defer m.Close()
		m.Host = &heard
		m.put64(uint32(m.context)+randomStateOffset, 1)
		testenv.Must(t, m.Begin(varied, "varied"))
		testenv.Must(t, m.Drain())
		return heard, m.Image(Image{}).memory
	}
	want, wantMemory := run(original)
	got, memory := run(rewritten)
	testenv.Equal(t, "the message with "+want.text, want.message, Done)
	testenv.Equal(t, "the result", got.text, want.text)
	testenv.Equal(t, "the memory is the same", bytes.Equal(memory, wantMemory), true)
}

func TestEveryLoopOfTheRewrittenEngineIsMetered(t *testing.T) {
	module, err := rewrite(knownBuild(t))
	testenv.Must(t, err)
	m, err := wasm.Decode(module)
	testenv.Must(t, err)
	for index, f := range m.Functions {
		for at, i := range f.Code {
			if i.Opcode() == wasm.Loop && !slices.Contains(f.Code[at:min(at+12, len(f.Code))], wasm.Call.With(funcTick)) {
				t.Fatalf("the loop at %d of function %d has no tick", at, index)
			}
		}
	}
	// The cache of machine code goes by the module's bytes.
	again, err := rewrite(knownBuild(t))
	testenv.Must(t, err)
	testenv.Equal(t, "a second rewrite is the same", bytes.Equal(again, module), true)
}
