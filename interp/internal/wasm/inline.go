package wasm

import "slices"

// zeros has what a local of each type starts as.
var zeros = map[byte]Instruction{
	I32: Const(0), I64: Const64(0), F32: opFloat.With(0, 0, 0, 0), F64: opFloat64.With(0, 0, 0, 0, 0, 0, 0, 0),
}

// Inline puts the code of each function of up to most instructions in place of the calls of it.
// The calls in those copies stay calls.
func (m *Module) Inline(most int) {
	callees := slices.Clone(m.Functions)
	var out Code
	for index := range m.Functions {
		f := &m.Functions[index]
		// firstLocal has where the locals of each callee are. Its copies share them, as one ends before the next begins.
		firstLocal := map[uint32]uint32{}
		out = out[:0]
		for _, i := range f.Code {
			if i.Opcode() != Call || !callees[i.index()].fits(most) {
				out = append(out, i)
				continue
			}
			callee := callees[i.index()]
			if _, known := firstLocal[i.index()]; !known {
				firstLocal[i.index()] = uint32(len(f.params) + len(f.Locals))
				f.Locals = append(append(f.Locals, callee.params...), callee.Locals...)
			}
			out = callee.appendCopy(out, firstLocal[i.index()])
		}
		f.Code = slices.Clone(out)
	}
}

func (f Function) fits(most int) bool {
	return len(f.Code) > 0 && len(f.Code) <= most && len(f.results) <= 1
}

// appendCopy appends a block that does what a call of f does, with the caller's locals from first on.
func (f Function) appendCopy(out Code, first uint32) Code {
	for i := len(f.params) - 1; i >= 0; i-- {
		out = append(out, LocalSet.With(first+uint32(i)))
	}
	for i, kind := range f.Locals {
		out = append(out, zeros[kind], LocalSet.With(first+uint32(len(f.params)+i)))
	}
	result := uint32(NoResult)
	if f.results != "" {
		result = uint32(f.results[0])
	}
	out = append(out, Block.With(result))
	depth := uint32(0)
	for _, i := range f.Code {
		switch op := i.Opcode(); {
		case op == Block, op == Loop, op == If:
			depth++
		case op == End:
			depth--
		case op == Return:
			i = Branch.With(depth)
		case i.usesLocal():
			i = op.With(first + i.index())
		}
		out = append(out, i)
	}
	return out
}
