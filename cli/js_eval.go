package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

const (
	// exitWaiting is for an evaluation that has calls to answer.
	exitWaiting   = 3
	byteOrderMark = "\ufeff"
)

// source is where code comes from.
type source struct {
	cmd   *cobra.Command
	code  string
	input []string
}

func withSource(cmd *cobra.Command) *source {
	s := &source{cmd: cmd}
	cmd.Flags().StringVarP(&s.code, "eval", "e", "", "run this `code`")
	cmd.Flags().StringArrayVar(&s.input, "input", nil, "set a string in the script's global, input: `NAME=VALUE` (repeatable)")
	return s
}

// read returns the code that -e gives, or else that of the file in args, or else that of stdin.
func (s *source) read(args []string) (string, error) {
	data, err := s.readBytes(args)
	if err != nil {
		return "", err
	}
	if !utf8.Valid(data) || strings.ContainsRune(string(data), 0) {
		return "", errors.New("the code is not UTF-8 text; save it as that")
	}
	code := strings.TrimPrefix(string(data), byteOrderMark)
	if rest, ok := strings.CutPrefix(code, "#!"); ok {
		code = "//" + rest
	}
	return code, nil
}

func (s *source) readBytes(args []string) ([]byte, error) {
	given := s.cmd.Flags().Changed("eval")
	switch {
	case given && len(args) > 0:
		return nil, errors.New("give a file or -e, not both")
	case given:
		return []byte(s.code), nil
	case len(args) == 0 || args[0] == "-":
		return io.ReadAll(s.cmd.InOrStdin())
	}
	data, err := os.ReadFile(args[0])
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%w; give code with -e, or see `warren js --help`", err)
	}
	return data, err
}

// setInput gives an interpreter its input, in an evaluation of its own so that the script stays as it is.
func (s *source) setInput(ctx context.Context, c *client.Client, interpreter string) error {
	if len(s.input) == 0 {
		return nil
	}
	for _, pair := range s.input {
		if !strings.Contains(pair, "=") {
			return fmt.Errorf("--input takes NAME=VALUE, and %.80q has no =", pair)
		}
	}
	values, _ := json.Marshal(labels(s.input))
	e, err := c.Eval(ctx, interpreter, fmt.Sprintf("void (globalThis.input = %s)", values))
	if err == nil && e.Error != nil {
		err = fmt.Errorf("set the input: %w", e.Error)
	}
	return err
}

func evaluate(ctx context.Context, c *client.Client, interpreter, code string, out *output) error {
	e, err := c.BeginEval(ctx, interpreter, code)
	if err != nil {
		return err
	}
	return follow(ctx, c, interpreter, e, out)
}

// follow prints an evaluation as it goes, until it ends or has calls to answer.
func follow(ctx context.Context, c *client.Client, interpreter string, e warren.Evaluation, out *output) (err error) {
	stdout := out.cmd.OutOrStdout()
	printed := 0
	announced := map[string]bool{}
	watch := func(e warren.Evaluation) {
		if !out.json && printed < len(e.Console) {
			_, _ = fmt.Fprint(stdout, printable(e.Console[printed:], '\n', '\t'))
			printed = len(e.Console)
		}
		for _, call := range e.Held {
			if !announced[call.ID] {
				announced[call.ID] = true
				out.cmd.PrintErrf("warren: %s waits for a person; see `warren approvals show %s`\n", call.Name, call.ApprovalID)
			}
		}
	}
	watch(e)
	if e.Status == warren.EvaluationWaiting && len(e.Pending) == 0 {
		if e, err = c.WaitEvaluation(ctx, interpreter, watch); err != nil {
			return err
		}
		watch(e)
	}
	var lines []string
	switch e.Status {
	case warren.EvaluationFailed:
		err = ExitCode(1)
		if !out.json {
			out.cmd.PrintErrln(printable(strings.TrimRight(e.Error.Error()+"\n"+e.Error.Stack, "\n"), '\n'))
		}
	case warren.EvaluationWaiting:
		err = ExitCode(exitWaiting)
		for _, call := range e.Pending {
			lines = append(lines, fmt.Sprintf("%s %s %s", call.ID, call.Name, printableJSON(string(call.Args))))
		}
		out.cmd.PrintErrf("warren: it waits for `warren js answer %s CALL VALUE`\n", interpreter)
	default:
		if string(e.Result) != "null" {
			lines = []string{printableJSON(string(e.Result))}
		}
	}
	if out.json || len(lines) > 0 {
		printErr := out.value(e, strings.Join(lines, "\n"))
		return errors.Join(printErr, err)
	}
	return err
}

const exitCodes = "It exits with 0 if the evaluation is done, 1 if it failed, and 3 if it has calls to answer."

func jsEvalCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "eval INTERPRETER [FILE]", Short: "Run code from a file, -e or stdin",
		Long: "Run code from a file, -e or stdin. The evaluation goes on if this command is interrupted.\n" + exitCodes,
		Args: arguments(1, 2), ValidArgsFunction: completing(1, interpreterNames),
	}
	source := withSource(cmd)
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		code, err := source.read(args[1:])
		if err != nil {
			return err
		}
		if err := source.setInput(ctx, c, args[0]); err != nil {
			return err
		}
		return evaluate(ctx, c, args[0], code, out)
	})
	return cmd
}

func jsAnswerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "answer INTERPRETER CALL [VALUE]", Short: "Answer a pending call with a value in JSON, or an error",
		Long:              "Answer a pending call, and print the evaluation from its start.\n" + exitCodes,
		Example:           "  warren js answer agent call-1 '{\"temperature\": 21}'",
		Args:              arguments(2, 3),
		ValidArgsFunction: completing(1, interpreterNames),
	}
	failure := cmd.Flags().String("error", "", "have the call reject with this `message`")
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		result := warren.ToolResult{ID: args[1], Value: []byte(strings.Join(args[2:], "")), Error: *failure}
		if (len(args) == 3) == (*failure != "") {
			return errors.New("give a value, such as null, or else --error")
		}
		if len(args) == 3 && !json.Valid(result.Value) {
			return fmt.Errorf("the value %.80q is not JSON; a string needs its own quotes, as in '\"text\"'", args[2])
		}
		e, err := c.Resume(ctx, args[0], result)
		if err != nil {
			return err
		}
		return follow(ctx, c, args[0], e, out)
	})
	return cmd
}

func jsWaitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "wait INTERPRETER", Short: "Print the latest evaluation, once it ends or has a call to answer",
		Long: "Print the latest evaluation, once it ends or has a call to answer.\n" + exitCodes,
		Args: arguments(1, 1), ValidArgsFunction: completing(1, interpreterNames),
	}
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		e, err := c.Evaluation(ctx, args[0], 0)
		if err != nil {
			return err
		}
		return follow(ctx, c, args[0], e, out)
	})
	return cmd
}
