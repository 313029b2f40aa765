package script

import (
	"encoding/json"
	"os"
	"slices"

	"github.com/warren-sandbox/warren"
)

const savedVersion = 1

// saved is the summary of a state, which is all of it that the node reads into memory. A state's file is
// what package interp saved, then this as JSON, and then the size of that in 8 bytes, big end first.
// The file's digest is the SHA-256 of the JSON, which has that of the rest.
type saved struct {
	Version     int    `json:"version"`
	ImageSHA256 string `json:"image_sha256"`
	// Tools are the creator's.
	Tools        []warren.Tool `json:"tools"`
	Declarations string        `json:"declarations"`
	// Evaluation has every open call as pending.
	Evaluation warren.Evaluation `json:"evaluation"`
	// Issued is the number of the newest call, and Calls how many the evaluation has made.
	Issued int `json:"issued"`
	Calls  int `json:"calls"`

	// staged has the first part of a state that has yet to be kept.
	staged *os.File
}

func decode(summary []byte) (*saved, error) {
	s := &saved{}
	err := json.Unmarshal(summary, s)
	if s.Version > savedVersion {
		return nil, warren.Errorf(warren.ErrConflict,
			"the interpreter's state has format version %d, and this release reads up to %d; upgrade the node", s.Version, savedVersion)
	}
	return s, err
}

// discard removes a state that was never kept.
func (s *saved) discard() {
	if s != nil {
		unstage(s.staged)
	}
}

func (s *saved) waiting() bool { return s.Evaluation.Status == warren.EvaluationWaiting }

func (s *saved) open(id string) (warren.ToolCall, bool) {
	i := slices.IndexFunc(s.Evaluation.Pending, func(c warren.ToolCall) bool { return c.ID == id })
	if i < 0 {
		return warren.ToolCall{}, false
	}
	return s.Evaluation.Pending[i], true
}
