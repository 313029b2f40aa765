// Package meter rewrites a WebAssembly module so that none of its loops runs for long
// without calling the host, which can then stop it.
//
// Go can't preempt compiled WebAssembly, so such a loop would also hold up every
// garbage collection in the process. wazero's own remedy leaves the module at every
// turn of every loop. This one counts down in a global, and leaves once in many turns.
// It changes no address and no index, so the module's memory means what it did.
package meter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

const (
	sectionGlobals = 6
	sectionCode    = 10
	headerBytes    = 8
)

// turns is 2^17, as a signed LEB128: how many a module takes between two calls of the host.
var turns = []byte{0x80, 0x80, 0x08}

// Apply returns the metered module, which must import no globals. tick is the index
// of a function that takes nothing and returns one value.
func Apply(module []byte, tick uint32) ([]byte, error) {
	r := &reader{data: module}
	out := slices.Clone(r.take(headerBytes))
	var m *meter
	for r.more() {
		id := r.byte()
		section := &reader{data: r.sized()}
		content := section.data
		switch {
		case id == sectionGlobals:
			count := section.number()
			m = newMeter(count, tick)
			const mutableI32 = "\x7f\x01\x41\x00\x0b"
			content = append(append(binary.AppendUvarint(nil, count+2), section.data...), mutableI32+mutableI32...)
		case id == sectionCode && m == nil:
			return nil, errors.New("the module has no globals")
		case id == sectionCode:
			content = m.functions(section)
		}
		if section.err != nil {
			return nil, fmt.Errorf("section %d: %w", id, section.err)
		}
		out = appendSized(append(out, id), content)
	}
	return out, r.err
}

type meter struct {
	// turn goes at the head of a loop, and bulk before an instruction that has a count of bytes on the stack.
	turn, bulk []byte
}

func newMeter(globals uint64, tick uint32) *meter {
	get := func(global uint64) []byte { return binary.AppendUvarint([]byte{opGlobalGet}, global) }
	set := func(global uint64) []byte { return binary.AppendUvarint([]byte{opGlobalSet}, global) }
	left, count := globals, globals+1
	spend := func(amount ...byte) []byte {
		return slices.Concat(
			get(left), amount, []byte{opSub}, set(left),
			get(left), []byte{opConst, 0, opLessThan, opIf, noResult},
			binary.AppendUvarint([]byte{opCall}, uint64(tick)), []byte{opDrop, opConst}, turns, set(left), []byte{opEnd},
		)
	}
	// A turn is worth 16 bytes.
	bulk := slices.Concat(set(count), spend(append(get(count), opConst, 4, opShiftRight)...), get(count))
	return &meter{turn: spend(opConst, 1), bulk: bulk}
}

func (m *meter) functions(section *reader) []byte {
	count := section.number()
	out := binary.AppendUvarint(nil, count)
	for ; count > 0 && section.err == nil; count-- {
		r := &reader{data: section.sized()}
		out = appendSized(out, m.function(r))
		section.fail(r.err)
	}
	return out
}

func (m *meter) function(r *reader) (out []byte) {
	out = append(out, r.span(func() {
		for groups := r.number(); groups > 0 && r.err == nil; groups-- {
			r.skipNumbers(2)
		}
	})...)
	for r.more() {
		instruction := r.span(r.skipInstruction)
		switch {
		case r.err != nil:
		case instruction[0] == opLoop:
			out = append(append(out, instruction...), m.turn...)
		case instruction[0] == opMisc && (instruction[1] == miscCopy || instruction[1] == miscFill):
			out = append(append(out, m.bulk...), instruction...)
		default:
			out = append(out, instruction...)
		}
	}
	return out
}

func appendSized(to, content []byte) []byte {
	return append(binary.AppendUvarint(to, uint64(len(content))), content...)
}
