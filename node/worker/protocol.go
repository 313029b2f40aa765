// Package worker runs scripts in processes that can do nothing but compute, and that the node can kill.
//
// A worker keeps nothing: each step takes a saved state and gives the next. A script that broke
// out of WebAssembly could control one, so it only ever serves one user, and nothing that it says is trusted.
//
// It is implementation, and no part of Warren's Go API.
package worker

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/interp"
)

// Step is one turn of an interpreter. With no State it makes a new one. Otherwise it evaluates Code, cancels, or gives Results.
type Step struct {
	State []byte `json:"-"`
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
	State      []byte `json:"-"`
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

// send writes the sizes of a message's JSON and of its state, and then those.
func send(w io.Writer, message any, state []byte) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(message); err != nil {
		return err
	}
	sizes := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(text.Len())), uint32(len(state)))
	_, err := (&net.Buffers{sizes, text.Bytes(), state}).WriteTo(w)
	return err
}

func receive(r io.Reader, message any) (state []byte, err error) {
	var sizes [2]uint32
	if err := binary.Read(r, binary.BigEndian, &sizes); err != nil {
		return nil, err
	} else if max(sizes[0], sizes[1]) > maxPart {
		return nil, fmt.Errorf("a message has over %d MiB", maxPart>>20)
	}
	both := make([]byte, sizes[0]+sizes[1])
	if _, err := io.ReadFull(r, both); err != nil {
		return nil, err
	}
	return both[sizes[0]:], json.Unmarshal(both[:sizes[0]], message)
}
