package interp

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"

	"github.com/warren-sandbox/warren/internal/testenv"
)

// A forged state must be refused before any size in it is believed.
func FuzzForgedState(f *testing.F) {
	head := slices.Concat([]byte(stateMagic), []byte{stateVersion}, engineSum)
	huge := append(head, "\x05\x00\x00\x00\xff\xff\xff\xff\x07"...)
	f.Add(append(huge, sign([]byte("another key"), huge)...))
	f.Add(head)
	f.Fuzz(func(t *testing.T, state []byte) {
		testenv.Allocates(t, 0, func() {
			_, err := new(Engine).Restore(state, Config{Key: []byte("a key that nothing was saved with")})
			testenv.Fails(t, err, ErrBadState)
		})
	})
}

func FuzzStateBlocks(f *testing.F) {
	f.Add([]byte("a ledger"), make([]byte, 300), uint8(3))
	f.Fuzz(func(t *testing.T, first, second []byte, cut uint8) {
		var blocks []byte
		for _, part := range [][]byte{first, second} {
			block := s2.Encode(nil, part)
			blocks = append(binary.LittleEndian.AppendUint32(blocks, uint32(len(block))), block...)
		}
		body, err := decompressAll(blocks)
		testenv.Must(t, err)
		testenv.Equal(t, "the body", string(body), string(first)+string(second))
		if body, err := decompressAll(blocks[:max(len(blocks)-1-int(cut), 1)]); err == nil {
			testenv.Equal(t, "the body of one that is cut short", string(body), string(first))
		}
	})
}

func decompressAll(data []byte) ([]byte, error) {
	blocks, total, err := splitBlocks(data)
	if err != nil {
		return nil, err
	}
	return decompress(blocks, total)
}
