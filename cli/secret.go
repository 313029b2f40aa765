package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

func secretCommand() *cobra.Command {
	set := &cobra.Command{
		Use:     "set NAME --host HOST",
		Aliases: []string{"put"},
		Short:   "Store or rotate a secret, whose value is read from stdin",
		Args:    arguments(1, 1),
		Example: "  warren secret set GITHUB_TOKEN --host github.com --host api.github.com < token.txt",
	}
	hosts := set.Flags().StringSlice("host", nil, "a `host` or *.domain that it may be sent to (repeatable; default: those that it has)")
	stored := withOutput(set)
	set.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		if len(*hosts) == 0 {
			old, err := c.Secret(ctx, args[0])
			if errors.Is(err, warren.ErrNotFound) {
				return errors.New("a new secret needs --host, to say where it may be sent")
			}
			if err != nil {
				return err
			}
			*hosts = old.Hosts
		}
		value, err := readHidden(set, "Value: ")
		if err != nil {
			return err
		}
		text := strings.TrimRight(strings.TrimPrefix(string(value), byteOrderMark), "\r\n")
		secret, err := c.PutSecret(ctx, client.SecretSpec{Name: args[0], Value: text, Hosts: *hosts})
		if err != nil {
			return err
		}
		return stored.value(secret, secret.Name)
	})

	ls := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List your secrets, without their values", Args: arguments(0, 0)}
	listed := withOutput(ls)
	ls.RunE = calling(func(ctx context.Context, c *client.Client, _ []string) error {
		secrets, err := c.Secrets(ctx)
		if err != nil {
			return err
		}
		return table(listed, secrets, "NAME\tHOSTS\tAGE", func(s warren.Secret) []any {
			return []any{s.Name, strings.Join(s.Hosts, ","), age(s.UpdatedAt)}
		})
	})
	names := completing(-1, func(ctx context.Context, c *client.Client) (names []string) {
		secrets, _ := c.Secrets(ctx)
		for _, s := range secrets {
			names = append(names, s.Name)
		}
		return names
	})
	return parent("secret", "Manage the secrets that the node adds to your sandboxes' requests", set, ls,
		onEach("rm NAME...", "Delete secrets", names, (*client.Client).DeleteSecret))
}
