package wasm

import (
	"errors"
	"fmt"
	"io"
)

// reader walks WebAssembly's binary format. After an error it has nothing more.
type reader struct {
	data string
	err  error
}

func (r *reader) fail(err error) {
	if err != nil && r.err == nil {
		r.data = ""
		r.err = err
	}
}

func (r *reader) more() bool { return len(r.data) > 0 }

func (r *reader) take(count uint32) (taken string) {
	if uint64(count) > uint64(len(r.data)) {
		r.fail(io.ErrUnexpectedEOF)
		return ""
	}
	taken = r.data[:count]
	r.data = r.data[count:]
	return taken
}

func (r *reader) byte() byte {
	if taken := r.take(1); taken != "" {
		return taken[0]
	}
	return 0
}

func (r *reader) number() (n uint32) {
	for shift := 0; shift < 32; shift += 7 {
		b := r.byte()
		n |= uint32(b&0x7f) << shift
		if b < 0x80 {
			return n
		}
	}
	r.fail(errors.New("a number is too long"))
	return 0
}

func (r *reader) sized() string { return r.take(r.number()) }

// each reads a count, and then calls read that many times.
func (r *reader) each(read func()) {
	for count := r.number(); count > 0 && r.err == nil; count-- {
		read()
	}
}

func (r *reader) skipNumbers(count uint32) {
	for count > 0 && r.err == nil {
		if r.byte() < 0x80 {
			count--
		}
	}
}

// instruction knows those that a C compiler emits without SIMD, threads or exceptions.
func (r *reader) instruction() Instruction {
	before := r.data
	op := Opcode(r.byte())
	switch {
	case op <= 0x01, op == Else, op == End, op == Return, op == Drop, op == 0x1b, op >= 0x45 && op <= 0xc4:
	case op <= If, op == Branch, op == BranchIf, op == Call, op >= LocalGet && op <= GlobalSet, op >= 0x3f && op <= opConst64:
		r.skipNumbers(1)
	case op == CallIndirect, op >= Load && op <= 0x3e:
		r.skipNumbers(2)
	case op == BranchTable:
		r.skipNumbers(r.number() + 1)
	case op == opFloat:
		r.take(4)
	case op == opFloat64:
		r.take(8)
	case op == opMisc:
		r.skipMisc()
	default:
		r.fail(fmt.Errorf("unknown instruction %#x", op))
	}
	return Instruction(before[:len(before)-len(r.data)])
}

// skipMisc skips the rest of an instruction that begins with opMisc.
func (r *reader) skipMisc() {
	var known bool
	misc := r.byte()
	switch misc {
	case MemoryCopy[1]:
		known = r.take(2) == string(MemoryCopy[2:])
	case MemoryFill[1]:
		known = r.take(1) == string(MemoryFill[2:])
	default:
		known = misc <= 7
	}
	if !known {
		r.fail(fmt.Errorf("unknown instruction %#x %d", opMisc, misc))
	}
}
