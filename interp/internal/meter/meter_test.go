package meter_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/tetratelabs/wazero"

	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/interp/internal/meter"
	"github.com/warren-sandbox/warren/interp/internal/wasm"
)

// skeleton imports h.tick, has 2 MiB of memory and a global, and exports an empty f. Both functions return a number.
const skeleton = "\x00asm\x01\x00\x00\x00" +
	"\x01\x05\x01\x60\x00\x01\x7f" +
	"\x02\x0a\x01\x01h\x04tick\x00\x00" +
	"\x03\x02\x01\x00" +
	"\x05\x03\x01\x00\x20" +
	"\x06\x06\x01\x7f\x01\x41\x00\x0b" +
	"\x07\x05\x01\x01f\x00\x01" +
	"\x0a\x04\x01\x02\x00\x0b"

// run meters f with this code, and calls it.
func run(t *testing.T, code wasm.Code, tick func()) (uint32, error) {
	t.Helper()
	m, err := wasm.Decode([]byte(skeleton))
	testenv.Must(t, err)
	m.Functions[1].Code = append(code, wasm.End.With())
	meter.Apply(m, 0)
	runtime := wazero.NewRuntime(t.Context())
	defer func() { testenv.Must(t, runtime.Close(t.Context())) }()
	_, err = runtime.NewHostModuleBuilder("h").NewFunctionBuilder().WithFunc(func() uint32 { tick(); return 0 }).Export("tick").Instantiate(t.Context())
	testenv.Must(t, err)
	instance, err := runtime.Instantiate(t.Context(), m.Encode())
	testenv.Must(t, err)
	results, err := instance.ExportedFunction("f").Call(t.Context())
	if err != nil {
		return 0, err
	}
	return uint32(results[0]), nil
}

// countTo counts in the module's own global, and gives its value.
func countTo(n int32) wasm.Code {
	return wasm.Code{
		wasm.Loop.With(wasm.I32), wasm.GlobalGet.With(0), wasm.Const(1), wasm.Add.With(), wasm.GlobalSet.With(0),
		wasm.Const(n), wasm.GlobalGet.With(0), wasm.Greater.With(), wasm.BranchIf.With(0), wasm.GlobalGet.With(0), wasm.End.With(),
	}
}

func TestWorkReachesTheTickInProportionAndKeepsItsResult(t *testing.T) {
	const size = 1 << 20
	fill := wasm.Code{wasm.Const(0), wasm.Const(7), wasm.Const(size), wasm.MemoryFill}
	move := wasm.Code{wasm.Const(size), wasm.Const(0), wasm.Const(size), wasm.MemoryCopy}
	byteAt := func(address uint32) wasm.Code { return wasm.Code{wasm.Const(0), wasm.LoadByte.With(0, address)} }
	for name, c := range map[string]struct {
		code          wasm.Code
		result, ticks uint32
	}{
		// The first turn is a tick too.
		"a short loop": {countTo(1000), 1000, 1},
		"a long loop":  {countTo(1 << 20), 1 << 20, 8},
		"fills":        {slices.Concat(slices.Repeat(fill, 10), byteAt(size-1)), 7, 4},
		"copies":       {slices.Concat(fill, slices.Repeat(move, 9), byteAt(2*size-1)), 7, 4},
	} {
		t.Run(name, func(t *testing.T) {
			var ticks uint32
			result, err := run(t, c.code, func() { ticks++ })
			testenv.Must(t, err)
			testenv.Equal(t, "the result", result, c.result)
			testenv.Equal(t, "ticks", ticks, c.ticks)
		})
	}
}

func TestTheTickCanStopALoop(t *testing.T) {
	enough, ticks := errors.New("enough"), 0
	_, err := run(t, countTo(1<<30), func() {
		if ticks++; ticks == 3 {
			panic(enough)
		}
	})
	testenv.Fails(t, err, enough)
}
