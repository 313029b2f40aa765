package interp

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/interp/internal/quickjs"
)

// A saved state is:
//
//	stateMagic
//	stateVersion, in a byte
//	the engine's SHA-256
//	a zstd frame, of: the ledger's size in 4 bytes, little end first; its JSON; the machine's image
//	the HMAC-SHA-256 of all that
const (
	stateMagic   = "warren-interpreter"
	stateVersion = 1
	headerBytes  = len(stateMagic) + 1 + sha256.Size
)

// ErrBadState means that a saved state is changed, cut short, or made with another key or engine.
var ErrBadState = errors.New("the saved state is refused")

var (
	engineSum, _ = hex.DecodeString(EngineSHA256)
	compressor   = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20))
		return e
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(2<<30))
		return d
	})
)

func checkKey(key []byte) error {
	if len(key) < 16 {
		return warren.Invalidf("key", "saving and restoring need a key of at least 16 bytes, and this has %d", len(key))
	}
	return nil
}

func sign(key, content []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(content)
	return mac.Sum(nil)
}

// Save returns the interpreter's whole state, which is authenticated and not encrypted.
// It can be called while Eval waits for Go tools.
func (in *Interpreter) Save() ([]byte, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.machine == nil {
		return nil, errClosed
	}
	if err := checkKey(in.config.Key); err != nil {
		return nil, err
	}
	return in.save(), nil
}

func (in *Interpreter) save() []byte {
	entries, _ := json.Marshal(in.ledger)
	body := in.machine.Encode(append(binary.LittleEndian.AppendUint32(nil, uint32(len(entries))), entries...))
	state := append(append(append(make([]byte, 0, len(body)/4), stateMagic...), stateVersion), engineSum...)
	state = compressor().EncodeAll(body, state)
	return append(state, sign(in.config.Key, state)...)
}

// Restore returns an interpreter in a saved state, which must be closed. It runs nothing until it is told to.
func (e *Engine) Restore(state []byte, config Config) (*Interpreter, error) {
	if err := checkKey(config.Key); err != nil {
		return nil, err
	}
	image, l, err := e.open(state, config.Key)
	if err != nil {
		return nil, warren.Errorf(warren.ErrInvalid, "%w: %w", ErrBadState, err)
	}
	return e.start(config, image, l)
}

func (e *Engine) open(state, key []byte) (image quickjs.Image, l ledger, err error) {
	signed := len(state) - sha256.Size
	switch {
	case signed < headerBytes || !bytes.HasPrefix(state, []byte(stateMagic)):
		return image, l, errors.New("it is cut short, or is not an interpreter's state")
	case state[len(stateMagic)] != stateVersion:
		return image, l, fmt.Errorf("it has format version %d, and this release reads %d", state[len(stateMagic)], stateVersion)
	case !hmac.Equal(state[signed:], sign(key, state[:signed])):
		return image, l, errors.New("it has been changed or cut short, or was saved with another key")
	}
	if sum := state[headerBytes-sha256.Size : headerBytes]; !bytes.Equal(sum, engineSum) {
		return image, l, fmt.Errorf("it was saved by the engine %x, and this is %s", sum, EngineSHA256)
	}
	body, err := decompressor().DecodeAll(state[headerBytes:signed], nil)
	if err != nil {
		return image, l, err
	}
	if len(body) < 4 || int64(binary.LittleEndian.Uint32(body)) > int64(len(body)-4) {
		return image, l, errors.New("it has no ledger")
	}
	end := 4 + int(binary.LittleEndian.Uint32(body))
	if err := json.Unmarshal(body[4:end], &l); err != nil {
		return image, l, err
	}
	image, err = e.compiled.Decode(body[end:])
	return image, l, err
}
