package script

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/interp"
	"github.com/warren-sandbox/warren/node/worker"
)

func TestAWorkerCannotClaimMoreThanAScriptCouldDo(t *testing.T) {
	call := func(id, name, args string) warren.ToolCall {
		return warren.ToolCall{ID: id, Name: name, Args: []byte(args)}
	}
	waiting := func(calls ...warren.ToolCall) *saved {
		return &saved{Issued: 3, Calls: 2, Evaluation: warren.Evaluation{Status: warren.EvaluationWaiting, Pending: calls}}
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
		"no status":                         {},
	} {
		t.Run(name, func(t *testing.T) { testenv.Fails(t, vet(waiting(held, answered), lie, step), worker.ErrCrashed) })
	}
}

// The file is as the release of its version wrote it, with a stand-in for the image.
func TestReleasedFilesOpenWholeAndNewerOnesAreRefused(t *testing.T) {
	st, ref := store{dir: t.TempDir()}, catalog.StateRef{Seq: 1, Digest: "df69df979e3f198f525f0c6bad54df74c408a4c43954fd05ce2b0f3dfa3eb085"}
	file, err := os.ReadFile("testdata/saved-v1")
	testenv.Must(t, err)
	testenv.Must(t, st.receive("i", ref, bytes.NewReader(file)))
	f, image, err := st.open("i", ref)
	testenv.Must(t, err)
	defer f.Close()
	summary, err := st.summary("i", ref)
	testenv.Must(t, err)
	s, err := decode(summary)
	testenv.Must(t, err)
	testenv.Equal(t, "the summary and the image's size", []any{string(marshal(s)), image.Size()}, []any{string(summary), int64(len("the image"))})

	for i := range file {
		changed := bytes.Clone(file)
		changed[i] ^= 1
		testenv.Fails(t, st.receive("i", ref, bytes.NewReader(changed)), errDamaged)
		testenv.Fails(t, st.receive("i", ref, bytes.NewReader(file[:i])), errDamaged)
	}
	testenv.Equal(t, "files", len(st.files("i")), 1)
	_, err = decode([]byte(`{"version": 2, "tools": 1}`))
	testenv.Fails(t, err, warren.ErrConflict, "format version 2")
}

func TestALongArgumentHidesNoOther(t *testing.T) {
	shown := abridge(marshal(sandboxArgs{Command: "true" + strings.Repeat(" ", 9000) + "x", Stdin: "in sight"}))
	testenv.Contains(t, shown, `"command":"[cut from 9007 bytes] \"true`, `"stdin":"in sight"`)
	testenv.Equal(t, "what is shown of a list", len(abridge(marshal(make([]int, 9000)))), maxShownArgs)
}

func TestOneUsersAnswersLeaveRoomForAnothers(t *testing.T) {
	s := &Service{budget: budget{byUser: map[string]int{}}}
	first := s.Hold("0")
	took := []bool{first.Take(maxHeldForUser), s.Hold("0").Take(1)}
	for user := 1; user <= maxHeld/maxHeldForUser; user++ {
		took = append(took, s.Hold(strconv.Itoa(user)).Take(maxHeldForUser))
	}
	first.Release()
	testenv.Equal(t, "what had room", append(took, s.Hold("0").Take(1)), []bool{true, false, true, true, true, false, true})
}

func TestACrowdedNodeKeepsExitCodesAndSmallResults(t *testing.T) {
	full := (&Service{budget: budget{byUser: map[string]int{}}}).Hold("u")
	full.Take(maxHeldForUser)
	long := strings.Repeat("x", smallResult)
	testenv.Contains(t, string(resultOf(warren.ToolCall{}, Output{ExitCode: 3, Stdout: long}, nil, full).Value), `"exit_code":3,"stdout":""`, `"truncated":true`)
	testenv.Contains(t, string(resultOf(warren.ToolCall{}, handle{ID: "kept"}, nil, full).Value), "kept")
	testenv.Equal(t, "a large answer", resultOf(warren.ToolCall{}, fetchAnswer{Body: &long}, nil, full).Kind, warren.KindOutputLimit)
}

func TestOnlyAStateThatIsGoneCountsAsLost(t *testing.T) {
	for own, class := range map[error]error{os.ErrNotExist: errLost, errDamaged: errLost, syscall.EMFILE: warren.ErrUnavailable} {
		testenv.Fails(t, new(Service).fromHolders(t.Context(), catalog.Interpreter{}, own, nil), class)
	}
	testenv.Fails(t, new(Service).getForPeer(t.Context(), stateRequest{ID: "..", Ref: catalog.StateRef{Digest: "/../seal.key"}}, nil), warren.ErrInvalid)
}
