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
	"hash"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
	"golang.org/x/crypto/blake2b"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/interp/internal/quickjs"
)

// A saved state is:
//
//	stateMagic
//	stateVersion, in a byte
//	the engine's SHA-256
//	S2 blocks, each after its size, which together hold: the ledger's size, its JSON, and the machine's image
//	the BLAKE2b-256 of all that, keyed with the SHA-256 of the key
//
// A size is 4 bytes, little end first. zstd would make a state half as large, and take three times as long.
const (
	stateMagic   = "warren-interpreter"
	stateVersion = 1
	headerBytes  = len(stateMagic) + 1 + sha256.Size
	// blockBytes is how much memory goes in one block. A reader takes any size.
	blockBytes = 256 << 10
	// maxUncheckedRatio bounds the memory that a forged state can make a restore take, as a multiple of its size.
	maxUncheckedRatio = 8
)

// ErrBadState means that a saved state is changed, cut short, or made with another key or engine.
var ErrBadState = errors.New("the saved state is refused")

var engineSum, _ = hex.DecodeString(EngineSHA256)

func checkKey(key []byte) error {
	if len(key) < 16 {
		return warren.Invalidf("key", "saving and restoring need a key of at least 16 bytes, and this has %d", len(key))
	}
	return nil
}

func newMAC(key []byte) hash.Hash {
	// HMAC-SHA-256 takes three times as long on a processor without instructions for it.
	sized := sha256.Sum256(key)
	mac, _ := blake2b.New256(sized[:])
	return mac
}

func sign(key, content []byte) []byte {
	mac := newMAC(key)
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

// save signs each block while it compresses the next.
func (in *Interpreter) save() []byte {
	entries, _ := json.Marshal(in.ledger)
	head, rest := in.machine.Encode(append(binary.LittleEndian.AppendUint32(nil, uint32(len(entries))), entries...))
	parts := slices.AppendSeq([][]byte{head}, slices.Chunk(rest, blockBytes))
	mac, unsigned := newMAC(in.config.Key), make(chan []byte, len(parts)+1)
	var signer sync.WaitGroup
	signer.Go(func() {
		for piece := range unsigned {
			mac.Write(piece)
		}
	})
	// Most states compress to less than this.
	state := append(make([]byte, 0, headerBytes+len(rest)/2), stateMagic...)
	state = append(state, stateVersion)
	state = append(state, engineSum...)
	unsigned <- state
	var block []byte
	for _, part := range parts {
		block = s2.Encode(block[:cap(block)], part)
		start := len(state)
		state = append(binary.LittleEndian.AppendUint32(state, uint32(len(block))), block...)
		unsigned <- state[start:]
	}
	close(unsigned)
	signer.Wait()
	return mac.Sum(state)
}

// cutSized splits off what follows a size.
func cutSized(data []byte) (first, rest []byte, err error) {
	if len(data) < 4 || int64(binary.LittleEndian.Uint32(data)) > int64(len(data)-4) {
		return nil, nil, errors.New("a part of it has an impossible size")
	}
	end := 4 + int(binary.LittleEndian.Uint32(data))
	return data[4:end], data[end:], nil
}

// splitBlocks also returns the size that they say they have together.
func splitBlocks(data []byte) (blocks [][]byte, total int, err error) {
	for len(data) > 0 {
		var block []byte
		if block, data, err = cutSized(data); err != nil {
			return nil, 0, err
		}
		size, err := s2.DecodedLen(block)
		if err != nil {
			return nil, 0, err
		}
		blocks, total = append(blocks, block), total+size
	}
	return blocks, total, nil
}

func decompress(blocks [][]byte, total int) ([]byte, error) {
	body := make([]byte, 0, total)
	for _, block := range blocks {
		part, err := s2.Decode(body[len(body):total], block)
		if err != nil {
			return nil, err
		}
		body = body[:len(body)+len(part)]
	}
	return body, nil
}

// unpack returns the body of a state whose signature is right. It checks that while it decompresses, unless the state claims to be large.
func unpack(state, key []byte) ([]byte, error) {
	signed := len(state) - blake2b.Size256
	isAuthentic := sync.OnceValue(func() bool { return hmac.Equal(state[signed:], sign(key, state[:signed])) })
	go isAuthentic()
	var body []byte
	blocks, total, err := splitBlocks(state[headerBytes:signed])
	if err == nil && (total <= maxUncheckedRatio*len(state) || isAuthentic()) {
		body, err = decompress(blocks, total)
	}
	if !isAuthentic() {
		return nil, errors.New("it has been changed or cut short, or was saved with another key")
	}
	return body, err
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
	tools, err := compile(config.Tools)
	if err != nil {
		return nil, err
	}
	return e.start(config, tools, image, l)
}

func (e *Engine) open(state, key []byte) (image quickjs.Image, l ledger, err error) {
	switch {
	case len(state) < headerBytes+blake2b.Size256 || !bytes.HasPrefix(state, []byte(stateMagic)):
		return image, l, errors.New("it is cut short, or is not an interpreter's state")
	case state[len(stateMagic)] != stateVersion:
		return image, l, fmt.Errorf("it has format version %d, and this release reads %d", state[len(stateMagic)], stateVersion)
	}
	body, err := unpack(state, key)
	if err != nil {
		return image, l, err
	}
	if sum := state[headerBytes-sha256.Size : headerBytes]; !bytes.Equal(sum, engineSum) {
		return image, l, fmt.Errorf("it was saved by the engine %x, and this is %s", sum, EngineSHA256)
	}
	entries, encoded, err := cutSized(body)
	if err != nil {
		return image, l, err
	}
	if err := json.Unmarshal(entries, &l); err != nil {
		return image, l, err
	}
	image, err = e.compiled.Decode(encoded)
	return image, l, err
}
