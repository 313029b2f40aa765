package script

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/warren-sandbox/warren"
)

const savedVersion = 1

// saved is a state's file: this, as one line of JSON, and then what package interp saved.
type saved struct {
	Version int `json:"version"`
	// Tools are the creator's.
	Tools        []warren.Tool `json:"tools"`
	Declarations string        `json:"declarations"`
	// Evaluation has every open call as pending.
	Evaluation warren.Evaluation `json:"evaluation"`
	// Issued is the number of the newest call, and Calls how many the evaluation has made.
	Issued int `json:"issued"`
	Calls  int `json:"calls"`

	state []byte
}

func (s *saved) encode() ([]byte, error) {
	var file bytes.Buffer
	encoder := json.NewEncoder(&file)
	encoder.SetEscapeHTML(false)
	s.Version = savedVersion
	err := encoder.Encode(s)
	return append(file.Bytes(), s.state...), err
}

func decode(file []byte) (*saved, error) {
	line, state, _ := bytes.Cut(file, []byte("\n"))
	s := &saved{state: state}
	err := json.Unmarshal(line, s)
	if s.Version > savedVersion {
		return nil, warren.Errorf(warren.ErrConflict, "the interpreter's state has format version %d, and this release reads up to %d; upgrade the node", s.Version, savedVersion)
	}
	return s, err
}

func digest(file []byte) string { return fmt.Sprintf("%x", sha256.Sum256(file)) }

func (s *saved) waiting() bool { return s.Evaluation.Status == warren.EvaluationWaiting }

func (s *saved) open(id string) (warren.ToolCall, bool) {
	i := slices.IndexFunc(s.Evaluation.Pending, func(c warren.ToolCall) bool { return c.ID == id })
	if i < 0 {
		return warren.ToolCall{}, false
	}
	return s.Evaluation.Pending[i], true
}
