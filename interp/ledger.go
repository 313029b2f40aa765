package interp

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
)

// ledger is what the host knows of an interpreter. It is outside the engine's memory, so
// a script can't change it. Its JSON is part of a saved state.
type ledger struct {
	// Granted has the names that `tools` was last given.
	Granted []string `json:"granted"`
	// Evaluations and Issued count all the evaluations and calls that there have been.
	Evaluations int      `json:"evaluations"`
	Issued      int      `json:"issued"`
	Last        progress `json:"last"`
}

// progress is how far one evaluation has got.
type progress struct {
	Waiting bool          `json:"waiting,omitempty"`
	Spent   time.Duration `json:"spent_ns,omitempty"`
	Calls   int           `json:"calls,omitempty"`
	Open    []openCall    `json:"open,omitempty"`
	Console []byte        `json:"console,omitempty"`
	// Truncated says that the console is full.
	Truncated bool `json:"truncated,omitempty"`
	// Result is JSON. It is set once the code has ended, which may be before its calls have.
	Result string              `json:"result,omitempty"`
	Error  *warren.ScriptError `json:"error,omitempty"`
}

type openCall struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	Args string `json:"args"`
	// Started says that a Go tool may have been called.
	Started bool `json:"started,omitempty"`
}

const callPrefix = "call-"

func (l *ledger) issue() string {
	l.Issued++
	return callPrefix + strconv.Itoa(l.Issued)
}

func (l *ledger) hasIssued(id string) bool {
	n, _ := strconv.Atoi(strings.TrimPrefix(id, callPrefix))
	return n >= 1 && n <= l.Issued && id == callPrefix+strconv.Itoa(n)
}

func (l ledger) clone() ledger {
	l.Last.Open, l.Last.Console = slices.Clone(l.Last.Open), slices.Clone(l.Last.Console)
	return l
}

// close removes a call from the open ones, and reports whether it was there.
func (p *progress) close(id string) bool {
	before := len(p.Open)
	p.Open = slices.DeleteFunc(p.Open, func(c openCall) bool { return c.ID == id })
	return len(p.Open) < before
}

func (p *progress) evaluation(tools toolset) Evaluation {
	e := Evaluation{Status: warren.EvaluationDone, Pending: []Call{}, Console: strings.ToValidUTF8(string(p.Console), "\uFFFD")}
	switch {
	case p.Waiting:
		e.Status = warren.EvaluationWaiting
	case p.Error != nil:
		e.Status = warren.EvaluationFailed
		e.Error = new(*p.Error)
	case p.Result != "":
		e.Result = json.RawMessage(p.Result)
	}
	for _, c := range p.Open {
		call := Call{ID: c.ID, Name: c.Name, Args: json.RawMessage(c.Args)}
		if c.Started || tools[c.Name].Call != nil {
			e.Running = append(e.Running, call)
		} else {
			e.Pending = append(e.Pending, call)
		}
	}
	return e
}
