package mcp

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/warren-sandbox/warren"
)

const (
	maxPlots = 8
	// interruptWait is how long a guest has to report a timeout.
	interruptWait = 15 * time.Second
)

func codeTools() []tool {
	return []tool{define(about{
		name: "run_code", title: "Run code in a notebook kernel", effect: runs,
		arguments: map[string]string{"timeout_seconds": "When to interrupt it. The kernel keeps its variables."},
		numbers:   map[string]number{"timeout_seconds": {1, maxCommandSeconds, int64(patience.Seconds())}},
		choices:   map[string][]any{"language": {"python", "javascript", "typescript", "bash"}},
		description: "Run code as a cell of a Jupyter notebook, in a sandbox that was created from the snapshot " +
			warren.JupyterSnapshot + ". " +
			"Variables and imports last between calls. Python has numpy, pandas and matplotlib, and `!pip install` adds more. " +
			"You get what it prints, the value of its last line, and its plots as images that you can see.",
	}, Caller.runCode)}
}

type codeArgs struct {
	inSandbox
	Code     string `json:"code" jsonschema:"The cell. It may have several lines."`
	Language string `json:"language,omitempty" jsonschema:"Each language has its own kernel and variables."`
	Timeout  int32  `json:"timeout_seconds,omitempty"`
}

func (c Caller) runCode(ctx context.Context, args codeArgs) (result, error) {
	limited, cancel := context.WithTimeout(ctx, time.Duration(args.Timeout)*time.Second+interruptWait)
	defer cancel()
	var got cell
	err := c.API.RunCode(limited, args.Sandbox, warren.Code{Code: args.Code, Language: args.Language, TimeoutSeconds: args.Timeout}, got.add)
	if err != nil && (!got.began || ctx.Err() != nil) {
		return nil, err
	}
	if err != nil {
		got.failure = "The code's outcome is unknown: " + err.Error()
	}
	return got.show(), nil
}

// cell is what has come of some code, within bounds.
type cell struct {
	began                   bool
	stdout, stderr, results output
	failure                 string
	plots                   int
	pictures                []sdk.Content
}

func (c *cell) add(event warren.CodeEvent) {
	c.began = true
	switch event.Type {
	case warren.CodeStdout:
		_, _ = io.WriteString(&c.stdout, event.Text)
	case warren.CodeStderr:
		_, _ = io.WriteString(&c.stderr, event.Text)
	case warren.CodeError:
		c.failure = strings.TrimSpace(fmt.Sprintf("%s\n%s: %s", event.Traceback, event.Name, event.Value))
	case warren.CodeResult:
		_, _ = fmt.Fprintln(&c.results, event.Text)
		if len(event.PNG) > 0 {
			c.addPlot(event.PNG)
		} else if len(event.JPEG) > 0 {
			c.addPlot(event.JPEG)
		}
	}
}

func (c *cell) addPlot(image []byte) {
	c.plots++
	if c.plots > maxPlots {
		return
	}
	// Reading from memory can't fail.
	shown, _ := showImage(bytes.NewReader(image), http.DetectContentType(image), strconv.Itoa(len(image)))
	c.pictures = append(c.pictures, shown.Content...)
}

func (c *cell) show() result {
	const advice = "Print less, or write it to a file."
	outcome := "The code ran."
	if c.failure != "" {
		outcome = "The code failed."
	}
	r := say(outcome + section("stdout", c.stdout.abridged(advice)) + section("stderr", c.stderr.abridged(advice)) +
		section("results", c.results.abridged(advice)) + section("error", clip(c.failure, maxError, "")))
	r.IsError = c.failure != ""
	r.Content = append(r.Content, c.pictures...)
	if c.plots > maxPlots {
		r.Content = append(r.Content, sayf("[Only the first %d of %d images are shown.]", maxPlots, c.plots).Content...)
	}
	return r
}
