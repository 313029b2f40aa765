// Package worker runs scripts in processes that can do nothing but compute, and that the node can kill.
//
// A worker keeps nothing: each step takes a saved state and gives the next. A script that broke
// out of WebAssembly could control one, so it only ever serves one user, and nothing that it says is trusted.
//
// It is implementation, and no part of Warren's Go API.
package worker

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/interp"
)

// Step is one turn of an interpreter. With no state it makes a new one. Otherwise it evaluates Code, cancels, or gives Results.
type Step struct {
	Key   []byte
	Tools []warren.Tool
	// Limits has no zeros.
	Limits interp.Limits
	Setup  string

	Code    *string
	Cancel  bool
	Results []warren.ToolResult
}

// Outcome is what a step leads to. Every open call is pending.
type Outcome struct {
	Evaluation warren.Evaluation
	// Declarations is set for a new interpreter.
	Declarations string
}

type reply struct {
	Outcome
	// Refusal says why there is no outcome, and Field which part of the request is at fault, if one is.
	Refusal, Field string
}

// maxPart is above the largest state, and the largest evaluation with all its text escaped.
const maxPart = 320 << 20

// send writes the sizes of a message's JSON and of its state, and then those. state may be nil.
func send(w io.Writer, message any, state *io.SectionReader) error {
	text := bytes.NewBuffer(make([]byte, 8))
	encoder := json.NewEncoder(text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(message); err != nil {
		return err
	}
	state = cmp.Or(state, section(nil))
	binary.BigEndian.PutUint32(text.Bytes(), uint32(text.Len()-8))
	binary.BigEndian.PutUint32(text.Bytes()[4:], uint32(state.Size()))
	_, err := io.Copy(w, io.MultiReader(text, io.NewSectionReader(state, 0, state.Size())))
	return err
}

func section(state []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(state), 0, int64(len(state)))
}

func receive(r io.Reader, message any, state io.Writer) error {
	var sizes [2]uint32
	if err := binary.Read(r, binary.BigEndian, &sizes); err != nil {
		return err
	}
	if max(sizes[0], sizes[1]) > maxPart {
		return fmt.Errorf("a message has over %d MiB", maxPart>>20)
	}
	text := make([]byte, sizes[0])
	if _, err := io.ReadFull(r, text); err != nil {
		return err
	}
	if _, err := io.CopyN(state, r, int64(sizes[1])); err != nil {
		return err
	}
	return json.Unmarshal(text, message)
}
