package cli

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

// decide approves or denies a request.
type decide func(*client.Client, context.Context, string, warren.ApprovalScope) (warren.Approval, error)

func approvalsCommand() *cobra.Command {
	ids := completing(-1, func(ctx context.Context, c *client.Client) (ids []string) {
		list, _ := c.Approvals(ctx, client.ApprovalFilter{})
		for _, a := range list {
			ids = append(ids, cobra.CompletionWithDesc(a.ID, printable(describeRequest(a))))
		}
		return ids
	})
	deciding := func(verb, short string, do decide) *cobra.Command {
		var always bool
		cmd := onEach(verb+" ID...", short, ids, func(c *client.Client, ctx context.Context, id string) error {
			scope := warren.Once
			if always {
				scope = warren.Always
			}
			_, err := do(c, ctx, id, scope)
			return err
		})
		cmd.Flags().BoolVar(&always, "always", false,
			"decide for all that the sandbox sends to that host and port, or all calls of that tool")
		return cmd
	}
	show := &cobra.Command{
		Use:               "show ID",
		Short:             "Show what is asked for, with the start of its body",
		Args:              arguments(1, 1),
		ValidArgsFunction: ids,
	}
	shown := withOutput(show)
	show.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		a, err := c.Approval(ctx, args[0])
		if err != nil {
			return err
		}
		return shown.value(a, describeApproval(a))
	})
	cmd := listApprovals("approvals", "See and decide what sandboxes and interpreters ask for")
	cmd.AddCommand(listApprovals("ls", "List what waits for a decision"), show,
		deciding("approve", "Let requests through", (*client.Client).Approve),
		deciding("deny", "Refuse requests", (*client.Client).Deny),
		onEach("rm ID...", "Take back decisions, so that the sandbox asks again", ids, (*client.Client).DeleteApproval))
	return cmd
}

func listApprovals(use, short string) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	var f client.ApprovalFilter
	cmd.Flags().StringVar(&f.Sandbox, "sandbox", "", "list only this `sandbox`'s")
	cmd.Flags().StringVar(&f.Interpreter, "interpreter", "", "list only this `interpreter`'s")
	cmd.Flags().BoolVarP(&f.AllUsers, "all-users", "A", false, "list every user's (admins only)")
	decided := cmd.Flags().Bool("decided", false, "also list those that have been decided")
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, _ []string) error {
		if !*decided {
			f.Status = warren.ApprovalPending
		}
		list, err := c.Approvals(ctx, f)
		if err != nil {
			return err
		}
		return table(out, list, "ID\tSANDBOX\tUSER\tSTATUS\tAGE\tREQUEST", func(a warren.Approval) []any {
			return []any{a.ID, cmp.Or(a.SandboxName, a.InterpreterName), a.User, decision(a), age(a.CreatedAt), describeRequest(a)}
		})
	})
	return cmd
}

func decision(a warren.Approval) string {
	return strings.TrimSpace(string(a.Status) + " " + string(a.Scope))
}

func describeRequest(a warren.Approval) string {
	target := net.JoinHostPort(a.Host, strconv.Itoa(a.Port))
	switch {
	case a.Tool != "" && a.Method == "":
		return "a call of " + a.Tool
	case a.Method == "":
		return fmt.Sprintf("a %s connection to %s", strings.ToUpper(a.Protocol), target)
	case net.ParseIP(a.Host) != nil:
		// Its URL may name anything.
		return fmt.Sprintf("at %s, %s %s%s", target, a.Method, a.URL, bodySize(a))
	}
	return a.Method + " " + a.URL + bodySize(a)
}

func bodySize(a warren.Approval) string {
	switch {
	case a.Tool != "":
		return ""
	case a.BodyBytes < 0:
		return " with a body of any size"
	case a.BodyBytes > 0:
		return fmt.Sprintf(" with %d bytes", a.BodyBytes)
	}
	return ""
}

func describeApproval(a warren.Approval) string {
	asker := fmt.Sprintf("Sandbox:  %s (%s)", a.SandboxName, a.SandboxID)
	body := "Its body begins"
	if a.Tool != "" {
		asker = fmt.Sprintf("Script:   %s (%s)", a.InterpreterName, a.InterpreterID)
		body = "Its arguments"
		if a.BodyBytes > int64(len(a.Body)) {
			body = fmt.Sprintf("Only the first %d of the %d bytes of its arguments", len(a.Body), a.BodyBytes)
		}
	}
	text := fmt.Sprintf("%s, of %s\nAsks for: %s\nStatus:   %s", asker, a.User, printable(describeRequest(a)), decision(a))
	if a.DecidedBy != "" {
		text += ", by " + a.DecidedBy
	}
	if a.BodyBytes != 0 {
		text += "\n" + body + ":\n  | " + strings.ReplaceAll(printable(cmp.Or(a.Body, "(not shown)"), '\n'), "\n", "\n  | ")
	}
	return text
}
