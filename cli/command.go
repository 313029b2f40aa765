package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren/client"
)

// arguments checks the count of a command's arguments. A negative most means any number.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return fmt.Errorf("wrong number of arguments; usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// parent returns a command that only holds others, and refuses a misspelled one.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(children...)
	return cmd
}

// action does one thing to what an argument names. Its parameters are in the order of a method of the client.
type action func(c *client.Client, ctx context.Context, name string) error

// onEach returns a command that does one thing, silently, to each of its arguments.
func onEach(use, short string, complete cobra.CompletionFunc, do action) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: arguments(1, -1), ValidArgsFunction: complete,
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			return each(args, func(arg string) error { return do(c, ctx, arg) })
		}),
	}
}

// each does one thing to every argument, and goes on after a failure.
func each(args []string, do func(string) error) error {
	var errs []error
	for _, arg := range args {
		errs = append(errs, do(arg))
	}
	return errors.Join(errs...)
}

// pairs reads the values of a repeated NAME=VALUE flag. bare gives the value of a name alone.
func pairs(list []string, bare func(name string) (string, bool)) map[string]string {
	values := map[string]string{}
	for _, pair := range list {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			value, ok = bare(name)
		}
		if ok {
			values[name] = value
		}
	}
	return values
}

// labels is [pairs] where a name alone has an empty value.
func labels(list []string) map[string]string {
	return pairs(list, func(string) (string, bool) { return "", true })
}

// wholeSeconds rounds a flag's duration up, for the API.
func wholeSeconds(d time.Duration) int {
	return int((d + time.Second - 1) / time.Second)
}
