package meter

import (
	"encoding/binary"
	"fmt"
	"io"
)

const (
	opLoop       = 0x03
	opIf         = 0x04
	opEnd        = 0x0b
	opBranchList = 0x0e
	opCall       = 0x10
	opCallTable  = 0x11
	opDrop       = 0x1a
	opGlobalGet  = 0x23
	opGlobalSet  = 0x24
	opConst      = 0x41
	opConst64    = 0x42
	opFloat      = 0x43
	opFloat64    = 0x44
	opLessThan   = 0x48
	opSub        = 0x6b
	opShiftRight = 0x76
	opMisc       = 0xfc
	miscCopy     = 10
	miscFill     = 11
	noResult     = 0x40
)

// reader walks WebAssembly's binary format. After an error it has nothing more.
type reader struct {
	data []byte
	err  error
}

func (r *reader) fail(err error) {
	if err != nil && r.err == nil {
		r.data, r.err = nil, err
	}
}

func (r *reader) more() bool { return len(r.data) > 0 }

func (r *reader) take(count uint64) (taken []byte) {
	if count > uint64(len(r.data)) {
		r.fail(io.ErrUnexpectedEOF)
		return nil
	}
	taken, r.data = r.data[:count], r.data[count:]
	return taken
}

func (r *reader) byte() byte {
	if taken := r.take(1); taken != nil {
		return taken[0]
	}
	return 0
}

func (r *reader) number() uint64 {
	n, _ := binary.Uvarint(r.span(func() { r.skipNumbers(1) }))
	return n
}

func (r *reader) sized() []byte { return r.take(r.number()) }

// span returns what read takes.
func (r *reader) span(read func()) []byte {
	before := r.data
	read()
	return before[:len(before)-len(r.data)]
}

func (r *reader) skipNumbers(count uint64) {
	for count > 0 && r.err == nil {
		if r.byte() < 0x80 {
			count--
		}
	}
}

// skipInstruction knows the instructions that a C compiler emits without SIMD, threads or exceptions.
func (r *reader) skipInstruction() {
	switch op := r.byte(); {
	case op <= 0x01, op == 0x05, op == opEnd, op == 0x0f, op == opDrop, op == 0x1b, op >= 0x45 && op <= 0xc4:
	case op <= opIf, op == 0x0c, op == 0x0d, op == opCall, op >= 0x20 && op <= opGlobalSet, op >= 0x3f && op <= opConst64:
		r.skipNumbers(1)
	case op == opCallTable, op >= 0x28 && op <= 0x3e:
		r.skipNumbers(2)
	case op == opBranchList:
		r.skipNumbers(r.number() + 1)
	case op == opFloat:
		r.take(4)
	case op == opFloat64:
		r.take(8)
	case op == opMisc:
		switch misc := r.byte(); {
		case misc == miscCopy:
			r.skipNumbers(2)
		case misc == miscFill:
			r.skipNumbers(1)
		case misc > 7:
			r.fail(fmt.Errorf("unknown instruction %#x %d", op, misc))
		}
	default:
		r.fail(fmt.Errorf("unknown instruction %#x", op))
	}
}
