package quickjs

import (
	"crypto/rand"
	"crypto/subtle"
	"encoding/binary"
	"errors"
)

// Image is the whole state of a machine that isn't running.
type Image struct {
	// dispatch is the prelude's function.
	dispatch value
	// memory is all that is above the stack.
	memory []byte
}

// Image returns the machine's state, in the storage of an image that is no longer needed.
func (m *Machine) Image(spent Image) Image {
	return Image{m.dispatch, append(spent.memory[:0], m.memory.bytes[stackBytes:]...)}
}

// Start returns a machine in the image's state, with new random numbers. Its memory can grow to limit.
func (e *Engine) Start(image Image, limit int64) (*Machine, error) {
	size := uint64(stackBytes + len(image.memory))
	m, err := e.instantiate(size, max(size, uint64(limit)))
	if err != nil {
		return nil, err
	}
	err = m.guard(func() {
		m.module.Memory().Grow(uint32((size - uint64(len(m.memory.bytes))) / pageBytes))
		copy(m.view(stackBytes, uint32(len(image.memory))), image.memory)
		m.dispatch = image.dispatch
		m.findContext()
		seed := m.view(uint32(m.context)+randomStateOffset, 8)
		_, _ = rand.Read(seed)
		// The generator would stay at zero.
		seed[0] |= 1
	})
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// Encode appends the start of the machine's image, XORed with the module's own data so that what
// hasn't changed is zero. The rest is the machine's memory itself, which is good until that next runs.
func (m *Machine) Encode(to []byte) (head, rest []byte) {
	data, own := m.engine.data, m.memory.bytes[stackBytes:]
	head = append(binary.LittleEndian.AppendUint64(to, uint64(m.dispatch)), data...)
	subtle.XORBytes(head[len(head)-len(data):], own, data)
	return head, own[len(data):]
}

// Decode undoes Encode, in place.
func (e *Engine) Decode(encoded []byte) (Image, error) {
	if size := len(encoded) - 8; size < len(e.data) || size%pageBytes != 0 {
		return Image{}, errors.New("its memory has an impossible size")
	}
	memory := encoded[8:]
	subtle.XORBytes(memory, memory, e.data)
	return Image{value(binary.LittleEndian.Uint64(encoded)), memory}, nil
}
