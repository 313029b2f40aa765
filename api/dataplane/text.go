package dataplane

import (
	"bytes"
	"unicode/utf8"
)

// text makes one stream of output safe to send in JSON strings, and keeps its
// length, on which clients' offsets depend. The guest has done this already,
// unless the command was started for raw bytes.
type text struct {
	// held is the start of a character whose end is still to come, at offset.
	held   []byte
	offset int64
}

// add takes the bytes at offset, and returns whole characters and where they start.
func (t *text) add(data []byte, offset int64) ([]byte, int64) {
	if len(t.held) > 0 {
		offset -= int64(len(t.held))
		data = append(t.held, data...)
	}
	n := wholeRunes(data)
	t.held, t.offset = bytes.Clone(data[n:]), offset+int64(n)
	return mend(data[:n]), offset
}

// end returns what stands for a character that the stream never finished.
func (t *text) end() ([]byte, int64) { return mend(t.held), t.offset }

// wholeRunes returns the length of b without an unfinished last character.
func wholeRunes(b []byte) int {
	for i := len(b) - 1; i >= 0 && i > len(b)-utf8.UTFMax; i-- {
		if utf8.RuneStart(b[i]) {
			if !utf8.FullRune(b[i:]) {
				return i
			}
			break
		}
	}
	return len(b)
}

// mend returns b with a question mark for each byte that isn't UTF-8.
func mend(b []byte) []byte {
	if utf8.Valid(b) {
		return b
	}
	b = bytes.Clone(b)
	for i := 0; i < len(b); {
		r, size := utf8.DecodeRune(b[i:])
		if r == utf8.RuneError && size == 1 {
			b[i] = '?'
		}
		i += size
	}
	return b
}
