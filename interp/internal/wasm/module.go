// Package wasm reads a WebAssembly module, lets its code be changed, and writes it again.
// No address and no index changes, so the module's memory means what it did.
//
// It checks only what a rewrite relies on, and leaves the rest to the runtime.
package wasm

import (
	"encoding/binary"
	"slices"
)

const header = "\x00asm\x01\x00\x00\x00"

// The IDs of sections.
const (
	sectionTypes     = 1
	sectionImports   = 2
	sectionFunctions = 3
	sectionGlobals   = 6
	sectionCode      = 10
	sectionData      = 11
)

// Module is a module that imports only functions, and has globals and code.
type Module struct {
	// Functions has all of them by index. The imports are first, and have no code.
	Functions []Function

	sections []section
	imports  int
	// globals has the definitions of globalCount globals.
	globals     string
	globalCount uint32
	data        []segment
}

type section struct {
	id      byte
	content string
}

type segment struct {
	address uint32
	content string
}

// Function has the types of its values, one in each byte, and its code with the last End.
type Function struct {
	params, results string
	Locals          []byte
	Code            Code
}

// AddLocal returns the index of a new local.
func (f *Function) AddLocal(kind byte) uint32 {
	f.Locals = append(f.Locals, kind)
	return uint32(len(f.params) + len(f.Locals) - 1)
}

// AddGlobal returns the index of a new variable of 32 bits, which starts as zero.
func (m *Module) AddGlobal() uint32 {
	const mutable = 1
	m.globals += string([]byte{I32, mutable}) + string(Const(0)+End.With())
	m.globalCount++
	return m.globalCount - 1
}

// Memory returns part of what the module's memory starts with.
func (m *Module) Memory(address, size uint32) []byte {
	part := make([]byte, size)
	for _, s := range m.data {
		switch at := int64(s.address) - int64(address); {
		case at >= 0 && at < int64(size):
			copy(part[at:], s.content)
		case at < 0 && -at < int64(len(s.content)):
			copy(part, s.content[-at:])
		}
	}
	return part
}

// Encode returns the module in the binary format.
func (m *Module) Encode() []byte {
	out := []byte(header)
	for _, s := range m.sections {
		content := []byte(s.content)
		switch s.id {
		case sectionGlobals:
			content = append(appendNumber(nil, int(m.globalCount)), m.globals...)
		case sectionCode:
			content = appendNumber(nil, len(m.Functions)-m.imports)
			for _, f := range m.Functions[m.imports:] {
				content = appendSized(content, f.encode())
			}
		}
		out = appendSized(append(out, s.id), content)
	}
	return out
}

func (f Function) encode() []byte {
	out := appendNumber(nil, len(f.Locals))
	for _, kind := range f.Locals {
		// Each is a group of one.
		out = append(out, 1, kind)
	}
	for _, i := range f.Code {
		out = append(out, i...)
	}
	return out
}

func appendNumber(to []byte, n int) []byte { return binary.AppendUvarint(to, uint64(n)) }

func appendSized(to, content []byte) []byte {
	return append(appendNumber(to, len(content)), content...)
}

func (m *Module) has(id byte) bool {
	return slices.ContainsFunc(m.sections, func(s section) bool { return s.id == id })
}
