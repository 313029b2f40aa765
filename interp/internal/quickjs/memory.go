package quickjs

import (
	"encoding/binary"
	"errors"
)

const pageBytes = 64 << 10

// memory is a machine's linear memory. Past its limit it stops the machine, where
// a failed allocation would only throw what a script can catch.
type memory struct {
	bytes []byte
	limit uint64
}

func (m *memory) Reallocate(size uint64) []byte {
	if size > m.limit {
		panic(ErrMemory)
	}
	if size > uint64(cap(m.bytes)) {
		m.bytes = append(make([]byte, 0, min(2*size, m.limit)), m.bytes...)
	}
	m.bytes = m.bytes[:size]
	return m.bytes
}

func (m *memory) Free() { m.bytes = nil }

// view returns memory itself, which is good until the module next runs.
func (m *Machine) view(address, size uint32) []byte {
	end := uint64(address) + uint64(size)
	if end > uint64(len(m.memory.bytes)) {
		panic(errors.New("the engine gave an address outside its memory"))
	}
	return m.memory.bytes[address:end]
}

func (m *Machine) get32(address uint32) uint32 { return binary.LittleEndian.Uint32(m.view(address, 4)) }
func (m *Machine) get64(address uint32) uint64 { return binary.LittleEndian.Uint64(m.view(address, 8)) }

func (m *Machine) put64(address uint32, value uint64) {
	binary.LittleEndian.PutUint64(m.view(address, 8), value)
}

// Limit changes how far memory can grow.
func (m *Machine) Limit(bytes int64) { m.memory.limit = uint64(bytes) }
