package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

// scratchIdleSeconds ends an interpreter that was to keep nothing, if a crash leaves it behind.
const scratchIdleSeconds = 600

const interpreterHelp = "The name of an interpreter, which keeps its variables between calls. " +
	"A new name makes one with no tools. Leave it out to keep nothing."

func interpreterTools() []tool {
	return []tool{
		define(about{
			name: "run_javascript", title: "Run JavaScript", effect: runs,
			arguments: map[string]string{"interpreter": interpreterHelp},
			description: "Run JavaScript in an interpreter, which needs no sandbox, and return the last expression's value as JSON, " +
				"with anything logged to the console. " +
				"Use it for calculations and for reshaping data. Top-level await works; put a final object literal in parentheses. " +
				"It is not Node: it has no modules, timers, files, URL or Intl, and by default 5 seconds and 64 MiB. " +
				"It can call fetch, sandboxes or other tools only in an interpreter that the user has set up with them.",
		}, Caller.runJavaScript),
		define(about{
			name: "wait_for_javascript", title: "Wait for JavaScript", effect: reads,
			description: "Get the outcome of the latest code in a named interpreter, after waiting up to 45 seconds for it. " +
				"Use it when run_javascript says that the script is waiting. It runs nothing again.",
		}, Caller.waitForJavaScript),
		define(about{
			name: "describe_interpreter", title: "Describe an interpreter", effect: reads, numbers: anyOffset,
			description: "Get TypeScript declarations of all that scripts can call in a named interpreter. " +
				"Read them before you write code for one that the user has set up.",
		}, Caller.describeInterpreter),
	}
}

type scriptArgs struct {
	Code        string `json:"code" jsonschema:"The script."`
	Interpreter string `json:"interpreter,omitempty"`
}

func (c Caller) runJavaScript(ctx context.Context, args scriptArgs) (result, error) {
	if args.Interpreter == "" {
		return c.runOnce(ctx, args.Code)
	}
	made, err := c.ensureInterpreter(ctx, args.Interpreter)
	if err != nil {
		return nil, err
	}
	e, err := c.API.BeginEval(ctx, args.Interpreter, args.Code)
	if errors.Is(err, warren.ErrConflict) {
		return nil, fmt.Errorf("%w. No tool here does that: use wait_for_javascript, or ask the user", err)
	} else if err != nil {
		return nil, err
	}
	e, err = c.settle(ctx, args.Interpreter, e)
	if err != nil {
		return nil, fmt.Errorf("the script has started, so use wait_for_javascript and don't send it again: %w", err)
	}
	r := showEvaluation(e)
	if made {
		r.Content = append(r.Content, sayf("[There was no interpreter %s, so this ran in a new one with no tools.]", args.Interpreter).Content...)
	}
	return r, nil
}

// runOnce never has to wait, since its script can call nothing.
func (c Caller) runOnce(ctx context.Context, code string) (result, error) {
	i, err := c.API.CreateInterpreter(ctx, warren.InterpreterSpec{DeleteAfterIdleSeconds: new(scratchIdleSeconds)})
	if err != nil {
		return nil, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_ = c.API.DeleteInterpreter(ctx, i.ID)
	}()
	e, err := c.API.Eval(ctx, i.ID, code)
	if err != nil {
		return nil, err
	}
	return showEvaluation(e), nil
}

func (c Caller) ensureInterpreter(ctx context.Context, name string) (made bool, err error) {
	_, err = c.API.Interpreter(ctx, name)
	if !errors.Is(err, warren.ErrNotFound) {
		return false, err
	}
	_, err = c.API.CreateInterpreter(ctx, warren.InterpreterSpec{Name: name})
	if errors.Is(err, warren.ErrConflict) {
		// A call beside this one may have made it.
		if _, missing := c.API.Interpreter(ctx, name); missing == nil {
			return false, nil
		}
	}
	return err == nil, err
}

// settle waits while only the node has work to do. It looks each second, since one long wait would last
// through an approval, which the model should hear of at once.
func (c Caller) settle(ctx context.Context, interpreter string, e warren.Evaluation) (_ warren.Evaluation, err error) {
	deadline := time.Now().Add(patience)
	for err == nil && e.Status == warren.EvaluationWaiting && len(e.Pending)+len(e.Held) == 0 && time.Now().Before(deadline) {
		e, err = c.API.Evaluation(ctx, interpreter, time.Second)
	}
	return e, err
}

type inInterpreter struct {
	Interpreter string `json:"interpreter" jsonschema:"The interpreter's name or id."`
}

func (c Caller) waitForJavaScript(ctx context.Context, args inInterpreter) (result, error) {
	e, err := c.API.Evaluation(ctx, args.Interpreter, patience)
	if err != nil {
		return nil, err
	}
	return showEvaluation(e), nil
}

type describeArgs struct {
	inInterpreter
	paged
}

func (c Caller) describeInterpreter(ctx context.Context, args describeArgs) (result, error) {
	text, err := c.API.Declarations(ctx, args.Interpreter)
	if errors.Is(err, warren.ErrNotFound) {
		// No tool lists them, so this is how a model that has a name wrong finds the right one.
		list, _ := c.API.Interpreters(ctx, client.Filter{})
		var names []string
		for _, i := range list {
			names = append(names, i.Name)
		}
		if len(names) > 0 {
			err = fmt.Errorf("%w; you have %s", err, strings.Join(names, ", "))
		}
	}
	if err != nil {
		return nil, err
	}
	return page(strings.Split(strings.TrimSpace(text), "\n"), args.Offset, ""), nil
}
