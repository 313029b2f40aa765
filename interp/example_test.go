package interp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/warren-sandbox/warren/interp"
)

func check[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// A tool with a Go function is called at once.
func Example() {
	ctx := context.Background()
	engine := check(interp.Load(ctx, check(interp.Download(ctx)), ""))
	defer engine.Close()

	tools := []interp.Tool{{
		Name: "shout", InputSchema: []byte(`{"type": "string"}`),
		Call: func(_ context.Context, args json.RawMessage) (any, error) {
			var text string
			err := json.Unmarshal(args, &text)
			return strings.ToUpper(text), err
		},
	}}
	fmt.Print(check(interp.Declarations(tools)))

	in := check(engine.New(interp.Config{Tools: tools}))
	defer in.Close()
	e := check(in.Eval(ctx, `await Promise.all(["a", "b"].map(tools.shout))`))
	fmt.Println(e.Status, string(e.Result), e.Error)
}

// The first run of this program asks a question and ends. The second answers it.
func ExampleEngine_Restore() {
	ctx := context.Background()
	engine := check(interp.Load(ctx, check(os.ReadFile("quickjs.wasm")), "cache"))
	defer engine.Close()
	config := interp.Config{
		Tools:  []interp.Tool{{Name: "askPerson"}},
		Key:    []byte(os.Getenv("STATE_KEY")),
		Record: func(_ context.Context, state []byte) error { return os.WriteFile("state", state, 0o600) },
	}

	state, err := os.ReadFile("state")
	if err != nil {
		in := check(engine.New(config))
		defer in.Close()
		e := check(in.Eval(ctx, `await tools.askPerson("Ship it?") ? "shipped" : "held"`))
		fmt.Println("waiting for", string(e.Pending[0].Args))
		return
	}
	in := check(engine.Restore(state, config))
	defer in.Close()
	for _, call := range in.Last().Pending {
		e := check(in.Resume(ctx, interp.Result{ID: call.ID, Value: []byte(`true`)}))
		fmt.Println(string(e.Result))
	}
}
