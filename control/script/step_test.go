package script

import (
	"os"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/interp"
	"github.com/warren-sandbox/warren/node/worker"
)

func TestAWorkerCannotClaimMoreThanAScriptCouldDo(t *testing.T) {
	call := func(id, name, args string) warren.ToolCall {
		return warren.ToolCall{ID: id, Name: name, Args: []byte(args)}
	}
	waiting := func(calls ...warren.ToolCall) *saved {
		return &saved{Issued: 3, Calls: 2, state: []byte("s"), Evaluation: warren.Evaluation{Status: warren.EvaluationWaiting, Pending: calls}}
	}
	held, answered := call("call-2", "pay", `1`), call("call-3", "pay", `2`)
	step := worker.Step{Tools: []warren.Tool{{Name: "pay"}}, Limits: interp.Limits{Calls: 4, InFlight: 3, OutputBytes: 4}, Results: []warren.ToolResult{{ID: answered.ID}}}
	honest := waiting(held, call("call-4", "pay", `3`), call("call-6", "pay", `4`))
	testenv.Must(t, vet(waiting(held, answered), honest, step))
	testenv.Equal(t, "the newest call, and the count", []int{honest.Issued, honest.Calls}, []int{6, 4})

	for name, lie := range map[string]*saved{
		"other arguments under an approval": waiting(call("call-2", "pay", `9`)),
		"a call that was answered":          waiting(answered),
		"an old id":                         waiting(call("call-1", "pay", `1`)),
		"one id twice":                      waiting(call("call-4", "pay", `1`), call("call-4", "pay", `2`)),
		"an odd id":                         waiting(call("call-04", "pay", `1`)),
		"a tool that isn't granted":         waiting(call("call-4", "fetch", `1`)),
		"too many calls":                    waiting(call("call-4", "pay", `1`), call("call-5", "pay", `1`), call("call-6", "pay", `1`)),
		"large arguments":                   waiting(call("call-4", "pay", `12345`)),
		"waiting for nothing":               waiting(),
		"no status":                         {state: []byte("s")},
	} {
		t.Run(name, func(t *testing.T) { testenv.Fails(t, vet(waiting(held, answered), lie, step), worker.ErrCrashed) })
	}
}

// The file is the first line of a state as the release of its version wrote it, and a stand-in for the rest.
func TestReleasedFilesOpenWholeAndNewerOnesAreRefused(t *testing.T) {
	file, err := os.ReadFile("testdata/saved-v1")
	testenv.Must(t, err)
	s, err := decode(file)
	testenv.Must(t, err)
	again, err := s.encode()
	testenv.Must(t, err)
	testenv.Equal(t, "the file", string(again), string(file))
	_, err = decode([]byte(`{"version": 2, "tools": 1}` + "\n"))
	testenv.Fails(t, err, warren.ErrConflict, "format version 2")
}
