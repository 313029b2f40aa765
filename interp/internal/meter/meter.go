// Package meter rewrites a WebAssembly module so that none of its loops runs for long
// without calling the host, which can then stop it.
//
// Go can't preempt compiled WebAssembly, so such a loop would also hold up every
// garbage collection in the process. wazero's own remedy leaves the module at every
// turn of every loop. This one counts down in a global, and leaves once in many turns.
package meter

import (
	"slices"

	"github.com/warren-sandbox/warren/interp/internal/wasm"
)

// turns is how many a module takes between two calls of the host.
const turns = 1 << 17

// Apply meters the module. tick is the index of a function that takes nothing and returns one value.
func Apply(m *wasm.Module, tick uint32) {
	left, count := m.AddGlobal(), m.AddGlobal()
	spend := func(amount ...wasm.Instruction) wasm.Code {
		return slices.Concat(wasm.Code{wasm.GlobalGet.With(left)}, amount, wasm.Code{
			wasm.Sub.With(), wasm.GlobalSet.With(left),
			// wazero keeps in registers what the first arm leaves there, so the call is in the second.
			wasm.GlobalGet.With(left), wasm.Const(0), wasm.AtLeast.With(), wasm.If.With(wasm.NoResult), wasm.Else.With(),
			wasm.Call.With(tick), wasm.Drop.With(), wasm.Const(turns), wasm.GlobalSet.With(left), wasm.End.With(),
		})
	}
	turn := spend(wasm.Const(1))
	// A turn is worth 16 bytes of the count that is on the stack.
	bulk := slices.Concat(
		wasm.Code{wasm.GlobalSet.With(count)},
		spend(wasm.GlobalGet.With(count), wasm.Const(4), wasm.ShiftRight.With()),
		wasm.Code{wasm.GlobalGet.With(count)},
	)
	var out wasm.Code
	for index, f := range m.Functions {
		out = out[:0]
		for _, i := range f.Code {
			switch {
			case i.Opcode() == wasm.Loop:
				out = append(append(out, i), turn...)
			case i == wasm.MemoryCopy, i == wasm.MemoryFill:
				out = append(append(out, bulk...), i)
			default:
				out = append(out, i)
			}
		}
		m.Functions[index].Code = slices.Clone(out)
	}
}
