package wasm

import (
	"encoding/binary"
	"slices"
)

// Instruction is one instruction with its immediates, as it is encoded.
type Instruction string

// Code is a run of instructions.
type Code []Instruction

// Opcode is an instruction's first byte.
type Opcode byte

// The opcodes that rewrites look for or add. Those of numbers are for 32 bits, unless they say 64.
const (
	Block               Opcode = 0x02
	Loop                Opcode = 0x03
	If                  Opcode = 0x04
	Else                Opcode = 0x05
	End                 Opcode = 0x0b
	Branch              Opcode = 0x0c
	BranchIf            Opcode = 0x0d
	BranchTable         Opcode = 0x0e
	Return              Opcode = 0x0f
	Call                Opcode = 0x10
	CallIndirect        Opcode = 0x11
	Drop                Opcode = 0x1a
	LocalGet            Opcode = 0x20
	LocalSet            Opcode = 0x21
	LocalTee            Opcode = 0x22
	GlobalGet           Opcode = 0x23
	GlobalSet           Opcode = 0x24
	Load                Opcode = 0x28
	LoadByte            Opcode = 0x2d
	Store               Opcode = 0x36
	Greater             Opcode = 0x4a
	AtLeast             Opcode = 0x4e
	LessUnsigned64      Opcode = 0x54
	AtLeastUnsigned64   Opcode = 0x5a
	EqualFloat64        Opcode = 0x61
	Add                 Opcode = 0x6a
	Sub                 Opcode = 0x6b
	And                 Opcode = 0x71
	ShiftLeft           Opcode = 0x74
	ShiftRight          Opcode = 0x76
	Sub64               Opcode = 0x7d
	RemainderUnsigned64 Opcode = 0x82
	Wrap64              Opcode = 0xa7
	ToFloat64           Opcode = 0xb9
)

const (
	opConst   Opcode = 0x41
	opConst64 Opcode = 0x42
	opFloat   Opcode = 0x43
	opFloat64 Opcode = 0x44
	opMisc    Opcode = 0xfc
)

// The instructions that take a count of bytes from the stack.
const (
	MemoryCopy Instruction = "\xfc\x0a\x00\x00"
	MemoryFill Instruction = "\xfc\x0b\x00"
)

// Truncate64 makes a signed number of a float, both of 64 bits. It stops at the ends of its range.
const Truncate64 Instruction = "\xfc\x06"

// The types of values, and that of a block without one.
const (
	I32      = 0x7f
	I64      = 0x7e
	F32      = 0x7d
	F64      = 0x7c
	NoResult = 0x40
)

// With returns the instruction that has these unsigned immediates.
func (op Opcode) With(immediates ...uint32) Instruction {
	encoded := []byte{byte(op)}
	for _, n := range immediates {
		encoded = binary.AppendUvarint(encoded, uint64(n))
	}
	return Instruction(encoded)
}

// Const returns the instruction that pushes n.
func Const(n int32) Instruction { return signed(opConst, int64(n)) }

// Const64 returns the instruction that pushes n.
func Const64(n int64) Instruction { return signed(opConst64, n) }

func signed(op Opcode, n int64) Instruction {
	encoded := []byte{byte(op)}
	for ; n < -0x40 || n >= 0x40; n >>= 7 {
		encoded = append(encoded, byte(n)|0x80)
	}
	return Instruction(append(encoded, byte(n)&0x7f))
}

// Opcode returns the instruction's first byte.
func (i Instruction) Opcode() Opcode { return Opcode(i[0]) }

// Immediates is the reverse of [Opcode.With].
func (i Instruction) Immediates() (immediates []uint32) {
	for r := (reader{data: string(i[1:])}); r.more(); {
		immediates = append(immediates, r.number())
	}
	return immediates
}

// index returns the first immediate.
func (i Instruction) index() uint32 { return (&reader{data: string(i[1:])}).number() }

func (i Instruction) usesLocal() bool { return i.Opcode() >= LocalGet && i.Opcode() <= LocalTee }

// Replace returns the code with another run in place of each that equals old, and how many those were.
func (c Code) Replace(old, with Code) (out Code, count int) {
	out = make(Code, 0, len(c))
	for len(c) > 0 {
		if len(c) >= len(old) && slices.Equal(c[:len(old)], old) {
			out = append(out, with...)
			c = c[len(old):]
			count++
		} else {
			out = append(out, c[0])
			c = c[1:]
		}
	}
	return out, count
}
