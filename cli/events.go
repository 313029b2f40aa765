package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

func eventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "events [SANDBOX]", Short: "Show the audit log: connections, credentials, approvals and changes",
		Example: "  warren events --follow dev\n  warren events --type connection.refused --from-start --json",
		Args:    arguments(0, 1), ValidArgsFunction: completing(1, sandboxNames),
	}
	var q client.EventQuery
	flags := cmd.Flags()
	follow := flags.BoolP("follow", "f", false, "keep printing, across restarts of the node")
	fromStart := flags.Bool("from-start", false, "print all that the node has kept")
	flags.IntVarP(&q.Limit, "last", "n", 100, "print the last `count`, up to 1000")
	flags.StringVar(&q.Type, "type", "", "print only this `type`, or this subject, like connection")
	flags.StringVar(&q.Interpreter, "interpreter", "", "print only this `interpreter`'s")
	flags.BoolVarP(&q.AllUsers, "all-users", "A", false, "print every user's (admins only)")
	asJSON := flags.Bool("json", false, "print JSON, an event on each line")
	cmd.MarkFlagsMutuallyExclusive("last", "from-start")
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		const page = 1000
		q.Sandbox = strings.Join(args, "")
		if q.Limit < 1 || q.Limit > page {
			return fmt.Errorf("--last must be from 1 to %d; --from-start prints more", page)
		}
		if *fromStart {
			q.Cursor = client.OldestEvent
			q.Limit = page
		}
		for first := true; ; first = false {
			events, cursor, err := c.Events(ctx, q)
			if *follow && !first && errors.Is(err, warren.ErrUnavailable) {
				time.Sleep(time.Second)
				continue
			}
			if err != nil {
				return err
			}
			for _, e := range events {
				line := printable(describeEvent(e))
				if *asJSON {
					encoded, _ := json.Marshal(e)
					line = printableJSON(string(encoded))
				}
				if _, err := fmt.Fprintf(cmd.OutOrStdout(), "%s\n", line); err != nil {
					return err
				}
			}
			q.Cursor = cursor
			q.Limit = page
			if *follow {
				q.Wait = 30 * time.Second
			} else if !*fromStart || len(events) < page {
				return nil
			}
		}
	})
	return cmd
}

func describeEvent(e warren.Event) string {
	subject := e.User
	if name := cmp.Or(e.SandboxName, e.InterpreterName); name != "" {
		subject += "/" + name
	}
	parts := []string{e.Time.Format(time.RFC3339), fmt.Sprintf("%-23s", e.Type), subject, e.Method}
	if e.Host != "" {
		parts = append(parts, net.JoinHostPort(e.Host, strconv.Itoa(e.Port))+e.Path)
	}
	fields := []struct{ name, value string }{
		{"tool", e.Tool}, {"address", e.Address}, {"rule", e.Rule}, {"secrets", strings.Join(e.Secrets, ",")},
		{"approval", e.ApprovalID}, {"key", e.KeyID}, {"by", e.Actor},
	}
	for _, field := range fields {
		if strings.Contains(field.value, " ") {
			field.value = strconv.Quote(field.value)
		}
		if field.value != "" {
			parts = append(parts, field.name+"="+field.value)
		}
	}
	if e.BytesSent+e.BytesReceived > 0 {
		parts = append(parts, fmt.Sprintf("sent=%d received=%d", e.BytesSent, e.BytesReceived))
	}
	parts = append(parts, e.Message)
	parts = slices.DeleteFunc(parts, func(s string) bool { return s == "" })
	return strings.Join(parts, " ")
}
