package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

func keyCommand() *cobra.Command {
	create := &cobra.Command{
		Use: "create USER", Short: "Make a key for a user, and print it this once (admins only)", Args: arguments(1, 1),
		Example: "  export LANGSMITH_API_KEY=$(sudo warren key create ci)",
	}
	role := create.Flags().String("role", string(warren.RoleMember),
		"member, or admin to also manage keys and list and delete anyone's sandboxes")
	completeFlag(create, "role", string(warren.RoleMember), string(warren.RoleAdmin))
	noApprove := create.Flags().Bool("no-approve", false,
		"make a key for an agent, which can't decide approvals or change the network of a sandbox that uses them")
	created := withOutput(create)
	create.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		key, err := c.CreateKey(ctx, client.KeySpec{User: args[0], Role: warren.Role(*role), NoApprove: *noApprove})
		if err != nil {
			return err
		}
		return created.value(key, key.Secret)
	})

	ls := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List your keys, or for an admin everyone's", Args: arguments(0, 0)}
	listed := withOutput(ls)
	nodes := ls.Flags().Bool("nodes", false, "list the key in each node's admin.key")
	ls.RunE = calling(func(ctx context.Context, c *client.Client, _ []string) error {
		keys, err := c.Keys(ctx)
		if err != nil {
			return err
		}
		if *nodes {
			keys = slices.DeleteFunc(keys, func(k warren.Key) bool { return k.Node == "" })
			return table(listed, keys, "ID\tNODE\tAGE", func(k warren.Key) []any { return []any{k.ID, k.Node, age(k.CreatedAt)} })
		}
		return table(listed, keys, "ID\tUSER\tROLE\tAGE\tAPPROVES", func(k warren.Key) []any {
			return []any{k.ID, k.User, k.Role, age(k.CreatedAt), !k.NoApprove}
		})
	})

	ids := completing(-1, func(ctx context.Context, c *client.Client) (ids []string) {
		keys, _ := c.Keys(ctx)
		for _, key := range keys {
			ids = append(ids, cobra.CompletionWithDesc(key.ID, key.User))
		}
		return ids
	})
	revoke := onEach("revoke ID...", "Revoke keys, and end their open connections and URLs", ids, (*client.Client).RevokeKey)
	revoke.Aliases = []string{"rm"}
	return parent("key", "Manage API keys", create, ls, revoke)
}
