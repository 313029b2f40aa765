package cli

import (
	"context"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cli/internal/blueprintfile"
	"github.com/warren-sandbox/warren/client"
)

const blueprintFile = "blueprint.yaml"

func blueprintCommand() *cobra.Command {
	return parent("blueprint", "Build snapshots with their programs already running",
		blueprintApplyCommand(), blueprintLsCommand(),
		onEach("rm BLUEPRINT...", "Delete blueprints and their pools; their sandboxes carry on",
			completing(-1, blueprintNames), (*client.Client).DeleteBlueprint),
	)
}

func blueprintApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "apply [FILE]", Short: "Build a blueprint, and publish its snapshot", Args: arguments(0, 1),
		Long: `Build a blueprint, and publish its snapshot under its name. FILE is a YAML file,
or a directory that holds ` + blueprintFile + `, and by default the current one.

A directory is sent without what .gitignore and .dockerignore exclude.

Steps that haven't changed are reused. If the build fails or is interrupted, the
last version stays in use.`,
		Example: "  warren blueprint apply examples/coding\n  warren run --snapshot coding -- node -v",
	}
	var opts client.ApplyOptions
	cmd.Flags().BoolVar(&opts.Fresh, "no-cache", false, "run every step again")
	out := withOutput(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path := "."
		if len(args) > 0 {
			path = args[0]
		}
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			path = filepath.Join(path, blueprintFile)
		}
		f, err := blueprintfile.Read(path)
		if err != nil {
			return err
		}
		opts.Files = os.DirFS(filepath.Dir(path))
		opts.Log = cmd.ErrOrStderr()
		c, err := connect(localDataDir())
		if err != nil {
			return err
		}
		b, err := c.ApplyBlueprint(cmd.Context(), f.Spec, opts)
		if err != nil {
			return f.Locate(err)
		}
		return out.value(b, b.Name)
	}
	return cmd
}

func blueprintLsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List your blueprints and their pools", Args: arguments(0, 0)}
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, _ []string) error {
		blueprints, err := c.Blueprints(ctx)
		if err != nil {
			return err
		}
		return table(out, blueprints, "NAME\tPOOL\tWARM\tAGE\tSNAPSHOT", func(b warren.Blueprint) []any {
			return []any{b.Name, b.Pool, b.Warm, age(b.CreatedAt), b.SnapshotID}
		})
	})
	return cmd
}

func blueprintNames(ctx context.Context, c *client.Client) (names []string) {
	blueprints, _ := c.Blueprints(ctx)
	for _, b := range blueprints {
		names = append(names, b.Name)
	}
	return names
}
