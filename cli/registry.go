package cli

import (
	"context"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

func registryCommand() *cobra.Command {
	add := &cobra.Command{
		Use: "add NAME HOST USERNAME", Short: "Store a login, whose password is read from stdin", Args: arguments(3, 3),
		Example: "  warren registry add work registry.example.com robot < token.txt",
	}
	added := withOutput(add)
	add.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		password, err := readHidden(add, "Password: ")
		if err != nil {
			return err
		}
		spec := client.RegistrySpec{Name: args[0], URL: args[1], Username: args[2], Password: strings.TrimRight(string(password), "\r\n")}
		registry, err := c.CreateRegistry(ctx, spec)
		if err != nil {
			return err
		}
		return added.value(registry, registry.ID)
	})

	ls := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List your logins", Args: arguments(0, 0)}
	listed := withOutput(ls)
	ls.RunE = calling(func(ctx context.Context, c *client.Client, _ []string) error {
		registries, err := c.Registries(ctx)
		if err != nil {
			return err
		}
		return table(listed, registries, "NAME\tURL\tAGE\tID", func(r warren.Registry) []any {
			return []any{r.Name, r.URL, age(r.CreatedAt), r.ID}
		})
	})
	return parent("registry", "Manage your logins to private registries", add, ls,
		onEach("rm NAME...", "Delete logins", cobra.NoFileCompletions, (*client.Client).DeleteRegistry))
}

// readHidden reads stdin, which it doesn't echo if that is a terminal.
func readHidden(cmd *cobra.Command, prompt string) ([]byte, error) {
	fd := int(os.Stdin.Fd())
	if !term.IsTerminal(fd) {
		return io.ReadAll(io.LimitReader(os.Stdin, 1<<20))
	}
	cmd.PrintErr(prompt)
	defer cmd.PrintErrln()
	return term.ReadPassword(fd)
}
