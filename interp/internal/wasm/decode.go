package wasm

import (
	"bytes"
	"errors"
	"fmt"
)

// maxLocals is the limit of browsers.
const maxLocals = 50000

type decoder struct {
	Module
	// types has functions with only their parameters and results.
	types []Function
}

// Decode reads the binary format.
func Decode(module []byte) (*Module, error) {
	r := &reader{data: string(module)}
	d := &decoder{}
	if r.take(uint32(len(header))) != header {
		return nil, errors.New("it is not a WebAssembly module")
	}
	for r.more() {
		id := r.byte()
		s := section{id, r.sized()}
		content := &reader{data: s.content, err: r.err}
		d.section(s.id, content)
		if content.err != nil {
			return nil, fmt.Errorf("section %d: %w", s.id, content.err)
		}
		d.sections = append(d.sections, s)
	}
	if !d.has(sectionGlobals) || !d.has(sectionCode) {
		return nil, errors.New("the module lacks globals or code")
	}
	return &d.Module, nil
}

func (d *decoder) section(id byte, r *reader) {
	switch id {
	case sectionTypes:
		r.each(func() {
			r.byte()
			params := r.sized()
			results := r.sized()
			d.types = append(d.types, Function{params: params, results: results})
		})
	case sectionImports:
		r.each(func() {
			module := r.sized()
			name := r.sized()
			if kind := r.byte(); kind != 0 {
				r.fail(fmt.Errorf("the import %s.%s is not a function", module, name))
			}
			d.declare(r)
		})
		d.imports = len(d.Functions)
	case sectionFunctions:
		r.each(func() { d.declare(r) })
	case sectionGlobals:
		d.globalCount = r.number()
		d.globals = r.data
	case sectionCode:
		if count := r.number(); int(count) != len(d.Functions)-d.imports {
			r.fail(fmt.Errorf("it has code for %d of %d functions", count, len(d.Functions)-d.imports))
		}
		for i := d.imports; i < len(d.Functions) && r.err == nil; i++ {
			body := &reader{data: r.sized()}
			d.body(&d.Functions[i], body)
			r.fail(body.err)
		}
	case sectionData:
		r.each(func() {
			kind := r.byte()
			op := Opcode(r.byte())
			if kind != 0 || op != opConst {
				r.fail(errors.New("some data has no fixed address"))
			}
			address := r.number()
			r.byte()
			d.data = append(d.data, segment{address, r.sized()})
		})
	}
}

func (d *decoder) declare(r *reader) {
	if index := r.number(); int(index) < len(d.types) {
		d.Functions = append(d.Functions, d.types[index])
	} else {
		r.fail(fmt.Errorf("there is no type %d", index))
	}
}

func (d *decoder) body(f *Function, r *reader) {
	r.each(func() {
		count := int(r.number())
		kind := r.byte()
		if zeros[kind] == "" || len(f.Locals)+count > maxLocals {
			r.fail(errors.New("a function has too many locals, or one that isn't a number"))
		} else {
			f.Locals = append(f.Locals, bytes.Repeat([]byte{kind}, count)...)
		}
	})
	// Few instructions are shorter than two bytes.
	f.Code = make(Code, 0, len(r.data)/2)
	for r.more() {
		i := r.instruction()
		switch {
		case i.usesLocal() && int(i.index()) >= len(f.params)+len(f.Locals):
			r.fail(fmt.Errorf("there is no local %d", i.index()))
		case i.Opcode() == Call && int(i.index()) >= len(d.Functions):
			r.fail(fmt.Errorf("there is no function %d", i.index()))
		default:
			f.Code = append(f.Code, i)
		}
	}
}
