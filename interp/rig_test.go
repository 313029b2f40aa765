package interp_test

import (
	"context"
	"encoding/json"
	"os"
	"sync"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/interp"
)

var (
	key    = []byte("a key that is only for these tests")
	loaded struct {
		sync.Mutex
		engine *interp.Engine
	}
)

func load(t testing.TB) *interp.Engine {
	t.Helper()
	wasm, err := os.ReadFile(testenv.Engine(t))
	testenv.Must(t, err)
	e, err := interp.Load(context.Background(), wasm, "")
	testenv.Must(t, err)
	return e
}

func engine(t testing.TB) *interp.Engine {
	t.Helper()
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.engine == nil {
		loaded.engine = load(t)
	}
	return loaded.engine
}

// script is an interpreter whose host makes no mistakes.
type script struct {
	*interp.Interpreter
	t testing.TB
}

func adopt(t testing.TB) func(*interp.Interpreter, error) script {
	return func(in *interp.Interpreter, err error) script {
		t.Helper()
		testenv.Must(t, err)
		t.Cleanup(in.Close)
		return script{in, t}
	}
}

func start(t testing.TB, config interp.Config) script {
	t.Helper()
	config.Key = key
	return adopt(t)(engine(t).New(config))
}

func restore(t testing.TB, state []byte, config interp.Config) script {
	t.Helper()
	config.Key = key
	return adopt(t)(engine(t).Restore(state, config))
}

func (s script) eval(code string) interp.Evaluation {
	s.t.Helper()
	e, err := s.Eval(s.t.Context(), code)
	testenv.Must(s.t, err)
	return e
}

func (s script) resume(results ...interp.Result) interp.Evaluation {
	s.t.Helper()
	e, err := s.Resume(s.t.Context(), results...)
	testenv.Must(s.t, err)
	return e
}

func (s script) save() []byte {
	s.t.Helper()
	state, err := s.Save()
	testenv.Must(s.t, err)
	return state
}

func (s script) gives(code, want string) {
	s.t.Helper()
	done(s.t, s.eval(code), want)
}

func done(t testing.TB, e interp.Evaluation, want string) {
	t.Helper()
	if e.Status != warren.EvaluationDone || string(e.Result) != want {
		t.Errorf("got %s with %s and the error %v, want %s", e.Status, e.Result, e.Error, want)
	}
}

func failed(t testing.TB, e interp.Evaluation, kind warren.ErrorKind, parts ...string) {
	t.Helper()
	if e.Status != warren.EvaluationFailed || e.Error.Kind != kind {
		t.Fatalf("got %s with %.200s and the error %#v, want the kind %s", e.Status, e.Result, e.Error, kind)
	}
	testenv.Contains(t, e.Error.Error(), parts...)
}

func value(id, text string) interp.Result { return interp.Result{ID: id, Value: json.RawMessage(text)} }

func later(names ...string) (config interp.Config) {
	for _, name := range names {
		config.Tools = append(config.Tools, interp.Tool{Name: name})
	}
	return config
}

var echo = interp.Tool{Name: "echo", Call: func(_ context.Context, args json.RawMessage) (any, error) { return args, nil }}
