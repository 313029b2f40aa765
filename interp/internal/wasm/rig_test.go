package wasm_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"

	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/interp/internal/wasm"
)

const functions = 6

func section(id byte, content string) string { return string([]byte{id, byte(len(content))}) + content }

// skeleton has a global, some data, and empty functions from two numbers to one. It exports the last as f.
var skeleton = "\x00asm\x01\x00\x00\x00" +
	section(1, "\x01\x60\x02\x7f\x7f\x01\x7f") +
	section(3, string(rune(functions))+strings.Repeat("\x00", functions)) +
	section(5, "\x01\x00\x01") +
	section(6, "\x01\x7f\x01\x41\x00\x0b") +
	section(7, "\x01\x01f\x00"+string(rune(functions-1))) +
	section(10, string(rune(functions))+strings.Repeat("\x02\x00\x0b", functions)) +
	section(11, "\x02\x00\x41\x04\x0b\x03abc\x00\x41\x09\x0b\x02de")

func decode(t *testing.T, module []byte) *wasm.Module {
	t.Helper()
	m, err := wasm.Decode(module)
	testenv.Must(t, err)
	return m
}

// randomModule fills the skeleton with functions that call those before them, and always end.
func randomModule(t *testing.T, seed uint64) []byte {
	m, random := decode(t, []byte(skeleton)), rand.New(rand.NewPCG(seed, 0))
	for i := range m.Functions {
		f := &m.Functions[i]
		f.Locals = []byte{wasm.I32, wasm.I32, wasm.I64, wasm.F32, wasm.F64}
		w := writer{random, f, uint32(i)}
		f.Code = slices.Concat(w.value(2+i/2, 0), w.local(wasm.LocalGet), wasm.Code{wasm.Sub.With(), wasm.End.With()})
	}
	return m.Encode()
}

type writer struct {
	*rand.Rand
	f       *wasm.Function
	callees uint32
}

func (w writer) local(op wasm.Opcode) wasm.Code { return wasm.Code{op.With(w.Uint32N(4))} }

// value returns code that pushes a number. It is within blocks, each of which has one for its result.
func (w writer) value(size int, blocks uint32) wasm.Code {
	if size == 0 {
		return [...]wasm.Code{w.local(wasm.LocalGet), w.local(wasm.LocalGet), {wasm.Const(w.Int32() >> w.IntN(32))}, {wasm.GlobalGet.With(0)}}[w.IntN(4)]
	}
	same := func() wasm.Code { return w.value(size-1, blocks) }
	inner := func() wasm.Code { return w.value(size-1, blocks+1) }
	one := func(op wasm.Opcode, immediates ...uint32) wasm.Code { return wasm.Code{op.With(immediates...)} }
	switch choice := w.IntN(10); {
	case choice == 0:
		return slices.Concat(same(), w.local(wasm.LocalTee))
	case choice == 1:
		return slices.Concat(same(), one(wasm.GlobalSet, 0), same())
	case choice == 2:
		return slices.Concat(same(), one(wasm.If, wasm.I32), inner(), one(wasm.Else), inner(), one(wasm.End))
	case choice == 3:
		return slices.Concat(same(), one(wasm.If, wasm.I32), inner(), one(wasm.Return), one(wasm.Else), inner(), one(wasm.End))
	case choice == 4:
		return slices.Concat(one(wasm.Block, wasm.I32), inner(), inner(), one(wasm.BranchIf, w.Uint32N(blocks+2)), one(wasm.End))
	case choice == 5:
		// This takes two turns the first time in a call, so it shows a local that doesn't start as zero.
		turns := w.f.AddLocal(wasm.I32)
		return slices.Concat(wasm.Code{
			wasm.Loop.With(wasm.NoResult), wasm.Const(2), wasm.LocalGet.With(turns), wasm.Const(1), wasm.Add.With(), wasm.LocalTee.With(turns),
			wasm.Greater.With(), wasm.BranchIf.With(0), wasm.End.With(), wasm.LocalGet.With(turns),
		}, same(), one(wasm.Add))
	case choice < 9 && w.callees > 0:
		return slices.Concat(same(), same(), one(wasm.Call, w.Uint32N(w.callees)))
	}
	return slices.Concat(same(), same(), one(wasm.Sub))
}

// results calls f a few times in one instance.
func results(t *testing.T, module []byte) (all []uint32) {
	t.Helper()
	runtime := wazero.NewRuntimeWithConfig(t.Context(), wazero.NewRuntimeConfigInterpreter())
	defer func() { testenv.Must(t, runtime.Close(t.Context())) }()
	instance, err := runtime.Instantiate(t.Context(), module)
	testenv.Must(t, err)
	for i := range uint64(9) {
		result, err := instance.ExportedFunction("f").Call(t.Context(), i/3, i%3*77)
		testenv.Must(t, err)
		all = append(all, uint32(result[0]))
	}
	return all
}
