package interp_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"

	"golang.org/x/crypto/blake2b"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/interp"
)

const paused = `
const seen = new Map([["before", 1]]);
function* count() { for (let n = 0; ; ) yield n++ }
const counter = count(); counter.next();
console.log("asking");
const [a, b] = await Promise.allSettled([tools.ask({q: "a"}), tools.ask({q: "b"})]);
[seen.get("before"), counter.next().value, a.value, b.reason.message, await tools.echo(5)]`

func finishPaused(t *testing.T, state []byte) {
	t.Helper()
	s := restore(t, state, interp.Config{Tools: []interp.Tool{{Name: "ask"}, echo}})
	testenv.Equal(t, "pending", s.Last().Pending, []interp.Call{
		{ID: "call-1", Name: "ask", Args: []byte(`{"q":"a"}`)}, {ID: "call-2", Name: "ask", Args: []byte(`{"q":"b"}`)},
	})
	e := s.resume(interp.Result{ID: "call-2", Error: "no"}, value("call-1", `"yes"`))
	done(t, e, `[1,1,"yes","no",5]`)
	testenv.Equal(t, "the console", e.Console, "asking\n")
	s.gives(`const seen = counter.next().value; seen`, `2`)
	failed(t, s.eval("\nawait tools.other()"), warren.KindNotGranted, "line 2")
}

func TestAWaitingScriptGoesOnInAnotherEngine(t *testing.T) {
	other := load(t)
	in, err := other.New(interp.Config{Tools: []interp.Tool{{Name: "ask"}, echo}, Key: key})
	s := adopt(t)(in, err)
	s.eval(paused)
	state := s.save()
	s.Close()
	testenv.Must(t, other.Close())
	finishPaused(t, state)
}

// The file is `paused`, as the release of its version saved it.
func TestReleasedStatesStillOpen(t *testing.T) {
	state, err := os.ReadFile("testdata/state-v1")
	testenv.Must(t, err)
	finishPaused(t, state)
}

func TestChangedStatesAreRefused(t *testing.T) {
	state := start(t, interp.Config{}).save()
	refused := func(bad, key []byte, says ...string) {
		t.Helper()
		_, err := engine(t).Restore(bad, interp.Config{Key: key})
		testenv.Fails(t, err, interp.ErrBadState, says...)
	}
	random := rand.New(rand.NewPCG(1, 0))
	for i := range 200 {
		at := random.IntN(len(state))
		if i < 64 {
			at = i
		}
		flipped := bytes.Clone(state)
		flipped[at] ^= 1 << random.IntN(8)
		refused(flipped, key)
		refused(state[:at], key, "cut short")
	}
	refused(append(bytes.Clone(state), 0), key, "changed")
	refused(state, []byte("another key of enough bytes"), "another key")

	signedWith := func(at int, b byte) []byte {
		edited := bytes.Clone(state[:len(state)-sha256.Size])
		edited[len("warren-interpreter")+at] = b
		sized := sha256.Sum256(key)
		mac, _ := blake2b.New256(sized[:])
		mac.Write(edited)
		return mac.Sum(edited)
	}
	refused(signedWith(0, 2), key, "format version 2")
	refused(signedWith(1, 0), key, "saved by the engine 00", interp.EngineSHA256)

	_, err := adopt(t)(engine(t).New(interp.Config{})).Save()
	testenv.Fails(t, err, warren.ErrInvalid, "key")
}

// The host stops after each record in turn, with all that it then started having had its effect.
func TestNoCallIsMadeTwiceWhereverTheHostStops(t *testing.T) {
	const code = `const pay = n => tools.pay(n).catch(e => e.kind); [await pay(1), ...await Promise.all([pay(2), pay(3)]), await pay(4)]`
	type host struct {
		sync.Mutex
		states [][]byte
		paid   []string
	}
	config := func(h *host) interp.Config {
		return interp.Config{
			Record: func(_ context.Context, state []byte) error {
				h.Lock()
				defer h.Unlock()
				h.states = append(h.states, state)
				return nil
			},
			Tools: []interp.Tool{{Name: "pay", Call: func(_ context.Context, n json.RawMessage) (any, error) {
				h.Lock()
				defer h.Unlock()
				recorded := restore(t, h.states[len(h.states)-1], interp.Config{}).Last().Running
				if !slices.ContainsFunc(recorded, func(c interp.Call) bool { return bytes.Equal(c.Args, n) }) {
					t.Errorf("pay(%s) was made before it was recorded", n)
				}
				h.paid = append(h.paid, string(n))
				return "paid", nil
			}}},
		}
	}
	first := &host{}
	start(t, config(first)).gives(code, `["paid","paid","paid","paid"]`)
	for i, state := range first.states {
		next := &host{}
		s := restore(t, state, config(next))
		inFlight := s.Last().Running
		var outcomes []string
		testenv.Must(t, json.Unmarshal(s.resume().Result, &outcomes))
		for _, c := range inFlight {
			testenv.Equal(t, "the outcome", outcomes[c.Args[0]-'1'], "outcome_unknown")
			if slices.ContainsFunc(next.paid, func(n string) bool { return n <= string(c.Args) }) {
				t.Errorf("state %d had %s in flight, and then paid %v", i, c.Args, next.paid)
			}
		}
		testenv.Equal(t, "some call was in flight", len(inFlight) > 0, i < len(first.states)-1)
	}
}

func TestACallThatCannotBeRecordedIsNotMade(t *testing.T) {
	full, made := errors.New("disk full"), 0
	s := start(t, interp.Config{
		Record: func(context.Context, []byte) error { return full },
		Tools:  []interp.Tool{{Name: "pay", Call: func(context.Context, json.RawMessage) (any, error) { made++; return made, nil }}},
	})
	_, err := s.Eval(t.Context(), `await tools.pay()`)
	testenv.Fails(t, err, full)
	testenv.Equal(t, "calls", made, 0)
	full = nil
	done(t, s.resume(), `1`)
}

func TestSavingWhileAGoToolRuns(t *testing.T) {
	var s script
	var state []byte
	config := interp.Config{Tools: []interp.Tool{{Name: "slow", Call: func(ctx context.Context, _ json.RawMessage) (any, error) {
		state = s.save()
		_, err := s.Eval(ctx, `1`)
		return errors.Is(err, warren.ErrConflict), nil
	}}}}
	s = start(t, config)
	s.gives(`await tools.slow()`, `true`)
	failed(t, restore(t, state, config).resume(), warren.KindOutcomeUnknown, "outcome unknown", "slow")
	done(t, restore(t, state, config).resume(value("call-1", `"looked up"`)), `"looked up"`)
}

func TestForksGoTheirOwnWays(t *testing.T) {
	parent := start(t, later("ask"))
	parent.eval(`Math.random(); const list = [0]; list.push(await tools.ask()); list`)
	child := adopt(t)(parent.Fork(later("ask")))
	done(t, child.resume(value("call-1", `1`)), `[0,1]`)
	done(t, parent.resume(value("call-1", `2`)), `[0,2]`)

	state, drawn := parent.save(), map[string]bool{}
	for _, s := range []script{parent, child, restore(t, state, interp.Config{}), restore(t, state, interp.Config{}), start(t, interp.Config{}), start(t, interp.Config{})} {
		drawn[string(s.eval(`Math.random()`).Result)] = true
	}
	testenv.Equal(t, "different random numbers", len(drawn), 6)
	parent.Close()
	_, err := parent.Eval(t.Context(), `1`)
	testenv.Fails(t, err, warren.ErrConflict, "closed")
	child.gives(`list`, `[0,1]`)
}
