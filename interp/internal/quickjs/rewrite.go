package quickjs

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/warren-sandbox/warren/interp/internal/meter"
	"github.com/warren-sandbox/warren/interp/internal/wasm"
)

// The indices of functions in the known build, with their names in C.
const (
	funcTick       = 1    // host_interrupt
	funcFreeValue  = 40   // JS_FreeValue
	funcInterpret  = 93   // JS_CallInternal
	funcTrace      = 98   // dump_single_byte_code
	funcRemainder  = 289  // fmod
	funcGetRuntime = 1572 // qjs_get_runtime_ptr
)

// inlineMost is the size, in instructions, past which inlining gains nothing that shows.
const inlineMost = 76

// rewrite meters the known build. That is made to be small, and wazero compiles it as it is,
// so this also does some of an optimizer's work. Memory goes through the same states as without it.
func rewrite(module []byte) ([]byte, error) {
	m, err := wasm.Decode(module)
	if err != nil {
		return nil, err
	}
	interpret := &m.Functions[funcInterpret]
	if err := dropTracing(interpret); err != nil {
		return nil, err
	}
	if err := foldDispatch(m, interpret); err != nil {
		return nil, err
	}
	shortenFree(&m.Functions[funcFreeValue])
	divideWholeNumbers(&m.Functions[funcRemainder])
	m.Inline(inlineMost)
	// These two add calls that must stay calls.
	if err := clearRegisters(interpret); err != nil {
		return nil, err
	}
	meter.Apply(m, funcTick)
	return m.Encode(), nil
}

func expect(what string, found, want int) error {
	if found != want {
		return fmt.Errorf("the engine has %d %s, and the known build has %d", found, what, want)
	}
	return nil
}

// dropTracing removes the test, after each bytecode, of a flag that only JS_SetDumpFlags sets.
func dropTracing(interpret *wasm.Function) error {
	context, bytecode := wasm.LocalGet.With(7), wasm.LocalGet.With(11)
	dropped := 0
	for _, runtime := range []wasm.Code{
		{wasm.LocalGet.With(14), wasm.Load.With(2, 0)},
		{context, wasm.Const(8), wasm.Add.With(), wasm.Load.With(2, 0)},
		{context, wasm.Load.With(2, 8)},
	} {
		for _, position := range []uint32{6, 8} {
			var count int
			interpret.Code, count = interpret.Code.Replace(slices.Concat(runtime, wasm.Code{
				wasm.LoadByte.With(0, 761), wasm.Const(128), wasm.And.With(), wasm.If.With(wasm.NoResult),
				context, wasm.LocalGet.With(position), bytecode, wasm.Const(0), wasm.Call.With(funcTrace), wasm.End.With(),
			}), nil)
			dropped += count
		}
	}
	return expect("tests for tracing", dropped, 219)
}

// foldDispatch branches on the bytecode itself, where the build branches on its entry in a constant table.
func foldDispatch(m *wasm.Module, interpret *wasm.Function) error {
	const table, bytecodes, firstEntry = 1090320, 256, 2
	lookUp := wasm.Code{wasm.Const(2), wasm.ShiftLeft.With(), wasm.Load.With(2, table), wasm.Const(firstEntry), wasm.Sub.With()}
	branch := interpret.Code[slices.IndexFunc(interpret.Code, func(i wasm.Instruction) bool { return i.Opcode() == wasm.BranchTable })]
	// A branch has a count, that many labels, and the label for all else.
	labels := branch.Immediates()[1:]
	folded := []uint32{bytecodes - 1}
	for entry := range slices.Chunk(m.Memory(table, 4*bytecodes), 4) {
		folded = append(folded, labels[min(binary.LittleEndian.Uint32(entry)-firstEntry, uint32(len(labels)-1))])
	}
	var count int
	interpret.Code, count = interpret.Code.Replace(append(lookUp, branch), wasm.Code{wasm.BranchTable.With(folded...)})
	return expect("dispatches", count, 1)
}

// shortenFree has JS_FreeValue call JS_FreeValueRT only for a last reference. It is still small enough to inline.
func shortenFree(free *wasm.Function) {
	const firstCounted = -9 << 32
	v := wasm.LocalGet.With(1)
	address := free.AddLocal(wasm.I32)
	references := free.AddLocal(wasm.I32)
	free.Code = slices.Concat(wasm.Code{
		v, wasm.Const64(firstCounted), wasm.AtLeastUnsigned64.With(), wasm.If.With(wasm.NoResult),
		v, wasm.Wrap64.With(), wasm.Const(4), wasm.Sub.With(), wasm.LocalTee.With(address),
		wasm.Load.With(2, 0), wasm.LocalTee.With(references), wasm.Const(1), wasm.Greater.With(), wasm.If.With(wasm.NoResult),
		wasm.LocalGet.With(address), wasm.LocalGet.With(references), wasm.Const(1), wasm.Sub.With(), wasm.Store.With(2, 0),
		wasm.Else.With(),
	}, free.Code, wasm.Code{wasm.End.With(), wasm.End.With()})
}

// divideWholeNumbers has fmod take the remainder of two positive whole numbers in one instruction, and not bit by bit.
func divideWholeNumbers(fmod *wasm.Function) {
	whole := []uint32{fmod.AddLocal(wasm.I64), fmod.AddLocal(wasm.I64)}
	isWhole := func(param uint32) wasm.Code {
		// The conversion stops at the largest number, which stands for a float that it doesn't equal.
		return wasm.Code{
			wasm.LocalGet.With(param), wasm.Truncate64, wasm.LocalTee.With(whole[param]), wasm.ToFloat64.With(),
			wasm.LocalGet.With(param), wasm.EqualFloat64.With(),
			wasm.LocalGet.With(whole[param]), wasm.Const64(1), wasm.Sub64.With(), wasm.Const64(1 << 62), wasm.LessUnsigned64.With(),
			wasm.And.With(),
		}
	}
	fmod.Code = slices.Concat(isWhole(0), isWhole(1), wasm.Code{
		wasm.And.With(), wasm.If.With(wasm.NoResult),
		wasm.LocalGet.With(whole[0]), wasm.LocalGet.With(whole[1]), wasm.RemainderUnsigned64.With(), wasm.ToFloat64.With(), wasm.Return.With(),
		wasm.End.With(),
	}, fmod.Code)
}

// clearRegisters puts an idle call before the loop over bytecodes. wazero restores, at every turn of
// a loop, the registers that it began with. Those here hold values that few bytecodes use.
func clearRegisters(interpret *wasm.Function) error {
	last := wasm.LocalSet.With(42)
	var count int
	interpret.Code, count = interpret.Code.Replace(wasm.Code{last}, wasm.Code{last, wasm.Call.With(funcGetRuntime), wasm.Drop.With()})
	return expect("loops over bytecodes", count, 1)
}
