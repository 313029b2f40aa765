package wasm_test

import (
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/interp/internal/wasm"
)

func FuzzDecode(f *testing.F) {
	f.Add([]byte(skeleton))
	f.Add([]byte("\x00asm\x01\x00\x00\x00" + section(1, "\x01\x60\x01\x7f\x00") + section(2, "\x01\x01m\x01f\x00\x00") + section(3, "\x01\x00") + section(6, "\x00") +
		section(10, "\x01\x12\x01\x02\x7e\x03\x40\x20\x00\x10\x00\x20\x00\x0e\x01\x00\x01\x0b\x01\x0b")))
	f.Fuzz(func(t *testing.T, module []byte) {
		m, err := wasm.Decode(module)
		if err != nil {
			return
		}
		written := m.Encode()
		again := decode(t, written)
		testenv.Equal(t, "the module, written twice", again.Encode(), written)
		testenv.Equal(t, "its memory", again.Memory(2, 16), m.Memory(2, 16))
	})
}
