package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

func jsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "js [FILE]", Short: "Run JavaScript in an interpreter, which has no machine",
		Long: `Run JavaScript from a file, -e or stdin in a new interpreter, and delete that
afterwards. On a terminal with none of those, evaluate line after line. A script
can do nothing but what the flags grant. Its console and its result are printed.

The subcommands are for an interpreter that keeps its variables, and can wait for days.`,
		Example: "  warren js -e '6 * 7'\n" +
			"  warren js --fetch --allow example.com -e '(await fetch(\"https://example.com\")).status'\n" +
			"  warren js create agent --sandbox && warren js eval agent plan.js",
		Args: arguments(0, 1),
	}
	grants := withGrantFlags(cmd)
	source := withSource(cmd)
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		var code string
		var err error
		interactive := len(args) == 0 && !cmd.Flags().Changed("eval") && term.IsTerminal(int(os.Stdin.Fd()))
		if !interactive {
			if code, err = source.read(args); err != nil {
				return err
			}
		}
		i, err := grants.create(ctx, c, warren.InterpreterSpec{})
		if err != nil {
			return err
		}
		defer func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
			defer cancel()
			if err := c.DeleteInterpreter(ctx, i.ID); err != nil {
				cmd.PrintErrf("warren: interpreter %s is left: %v\n", i.Name, err)
			}
		}()
		if err := source.setInput(ctx, c, i.ID); err != nil {
			return err
		}
		if interactive {
			return readEvalPrint(ctx, c, i.ID, out)
		}
		return evaluate(ctx, c, i.ID, code, out)
	})
	cmd.AddCommand(
		jsCreateCommand(), jsEvalCommand(), jsAnswerCommand(), jsWaitCommand(),
		onEach("cancel INTERPRETER...", "End evaluations that are waiting", completing(-1, interpreterNames),
			func(c *client.Client, ctx context.Context, name string) error {
				_, err := c.CancelEvaluation(ctx, name)
				return err
			}),
		jsTypesCommand(), jsForkCommand(), jsListCommand(),
		onEach("rm INTERPRETER...", "Delete interpreters, and not the sandboxes that they made",
			completing(-1, interpreterNames), (*client.Client).DeleteInterpreter),
	)
	return cmd
}

// readEvalPrint evaluates each line of stdin, and goes on after one that fails.
func readEvalPrint(ctx context.Context, c *client.Client, id string, out *output) error {
	lines := make(chan string)
	go func() {
		defer close(lines)
		scanner := bufio.NewScanner(os.Stdin)
		scanner.Buffer(nil, 1<<20)
		for scanner.Scan() {
			lines <- scanner.Text()
		}
	}()
	for {
		out.cmd.PrintErr("> ")
		select {
		case <-ctx.Done():
			return ctx.Err()
		case line, more := <-lines:
			if !more {
				out.cmd.PrintErrln()
				return nil
			}
			if err := evaluate(ctx, c, id, line, out); err != nil && !errors.Is(err, ExitCode(1)) {
				return err
			}
		}
	}
}

func interpreterNames(ctx context.Context, c *client.Client) (names []string) {
	list, _ := c.Interpreters(ctx, client.Filter{})
	for _, i := range list {
		names = append(names, i.Name)
	}
	return names
}

func jsCreateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "create [NAME]", Short: "Make an interpreter that lasts", Args: arguments(0, 1)}
	grants := withGrantFlags(cmd)
	out := withOutput(cmd)
	toolsFile := cmd.Flags().String("tools", "",
		"declare the tools in this JSON `file`, which you answer: [{\"name\": …, \"input_schema\": …}]")
	idle := cmd.Flags().Duration("delete-after-idle", 0,
		"delete it when it hasn't run for this long; 0 for never (default: the node's setting, which is never unless set)")
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) (err error) {
		spec := warren.InterpreterSpec{Name: strings.Join(args, "")}
		if cmd.Flags().Changed("delete-after-idle") {
			spec.DeleteAfterIdleSeconds = new(wholeSeconds(*idle))
		}
		if *idle < 0 {
			return errors.New("--delete-after-idle can't be negative")
		}
		if *toolsFile != "" {
			if spec.Tools, err = readTools(*toolsFile); err != nil {
				return err
			}
		}
		i, err := grants.create(ctx, c, spec)
		if err != nil {
			return err
		}
		return out.value(i, i.Name)
	})
	return cmd
}

func jsForkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "fork INTERPRETER [NAME]",
		Short:             "Copy an interpreter as it is now",
		Args:              arguments(1, 2),
		ValidArgsFunction: completing(1, interpreterNames),
	}
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		i, err := c.ForkInterpreter(ctx, args[0], strings.Join(args[1:], ""))
		if err != nil {
			return err
		}
		return out.value(i, i.Name)
	})
	return cmd
}

func jsTypesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "types INTERPRETER",
		Short:             "Print TypeScript for all that it can call, for a prompt",
		Args:              arguments(1, 1),
		ValidArgsFunction: completing(1, interpreterNames),
	}
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		text, err := c.Declarations(ctx, args[0])
		if err == nil {
			_, err = fmt.Fprint(cmd.OutOrStdout(), printable(text, '\n'))
		}
		return err
	})
	return cmd
}

func jsListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List interpreters", Args: arguments(0, 0)}
	var f client.Filter
	cmd.Flags().BoolVarP(&f.AllUsers, "all-users", "A", false, "list every user's (admins only)")
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, _ []string) error {
		list, err := c.Interpreters(ctx, f)
		if err != nil {
			return err
		}
		return table(out, list, "NAME\tSTATUS\tNODE\tREPLICAS\tLAST RAN\tUSER\tID", func(i warren.Interpreter) []any {
			return []any{i.Name, i.Status, i.Node, i.Replicas, ago(i.UpdatedAt), i.CreatedBy, i.ID}
		})
	})
	return cmd
}
