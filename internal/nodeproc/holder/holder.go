// Package holder runs a Python process in a sandbox that keeps its variables, so
// that tests and benchmarks can see what becomes of a process's memory.
package holder

import (
	"context"
	"fmt"
	"strings"

	"github.com/warren-sandbox/warren/client"
)

// program evaluates each line that comes through one pipe, and answers through another.
const program = `
import os, zlib
while True:
    with open("/run/ask") as ask:
        code = ask.read()
    with open("/run/answer", "w") as answer:
        try:
            answer.write(str(eval(code)))
        except BaseException as e:
            answer.write("failed: " + repr(e))
`

// Start leaves the process running in the background.
func Start(ctx context.Context, c *client.Client, sandbox string) error {
	_, err := run(ctx, c, sandbox, `mkfifo /run/ask /run/answer; python3 -c "$0" </dev/null &>/run/holder.log &`, program)
	return err
}

// Ask returns the value of an expression, which can set variables with :=. It has os and zlib.
func Ask(ctx context.Context, c *client.Client, sandbox, expression string) (string, error) {
	return run(ctx, c, sandbox, `printf %s "$0" >/run/ask; cat /run/answer`, expression)
}

func run(ctx context.Context, c *client.Client, sandbox, script, argument string) (string, error) {
	result, err := c.Run(ctx, sandbox, client.Command{Argv: []string{"bash", "-c", script, argument}})
	if err == nil && (result.ExitCode != 0 || strings.HasPrefix(result.Stdout, "failed: ")) {
		err = fmt.Errorf("%.200s: %+v", argument, result)
	}
	return result.Stdout, err
}
