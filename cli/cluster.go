package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/ownfs"
	"github.com/warren-sandbox/warren/server"
)

const afterRebuild = `
The node is then the only member of a new generation of the cluster. Start it, make
a token, and start every other node with --join. Those that kept their data directories
keep their sandboxes. Remove the rest with "warren node remove --force". The catalog
that was there is kept beside the new one.`

func clusterCommand() *cobra.Command {
	return parent("cluster", "Add nodes, and back up or restore the catalog",
		tokenCommand(), backupCommand(), restoreCatalogCommand(), recoverCommand())
}

func tokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "token", Short: "Print a token with which nodes can join (admins only)", Args: arguments(0, 0),
		Long: "Print a token with which any number of nodes can join until it expires. Whoever\n" +
			"has it can get every secret. A node that stands alone opens its cluster port for it.",
		Example: "  sudo warren cluster token\n  sudo warren serve --join TOKEN   # on the next machine",
	}
	life := cmd.Flags().Duration("ttl", time.Hour, "how long it lasts, up to 168h")
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, _ []string) error {
		if *life <= 0 {
			return errors.New("--ttl must be above zero")
		}
		token, err := c.CreateJoinToken(ctx, *life)
		if err != nil {
			return err
		}
		return out.value(token, token.Token)
	})
	return cmd
}

func backupCommand() *cobra.Command {
	return &cobra.Command{
		Use: "backup FILE", Short: "Write the catalog to a file, or with - to standard output (admins only)", Args: arguments(1, 1),
		Long: `Write the catalog to a file: users, keys, secrets, and the records of sandboxes and
snapshots, but not their disks or memory. It opens only with the seal.key in the
nodes' data directories, so keep a copy of that, in another place.`,
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			var backup bytes.Buffer
			if err := c.BackUp(ctx, &backup); err != nil {
				return err
			}
			if args[0] == "-" {
				_, err := backup.WriteTo(os.Stdout)
				return err
			}
			if info, err := os.Lstat(args[0]); err == nil && !info.Mode().IsRegular() {
				return os.WriteFile(args[0], backup.Bytes(), 0o600)
			}
			return durable.WriteFile(args[0], backup.Bytes(), 0o600)
		}),
	}
}

func restoreCatalogCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore FILE", Short: "Give a node that is not running the catalog in a backup", Args: arguments(1, 1),
		Long:    "Give a node that is not running, or a fresh data directory, the catalog in a backup.\n" + afterRebuild,
		Example: "  sudo warren cluster restore catalog.backup --seal-key seal.key",
	}
	flags := cmd.Flags()
	dir := flags.String("data-dir", localDataDir(), "the node's data `directory`")
	keyPath := flags.String("seal-key", "",
		"the seal.key `file` of the cluster that was backed up (default: the one in the data directory)")
	name := flags.String("name", "",
		"the node's name, if the directory has no catalog (default: that of the node whose files it has, or else the host's)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		backup, err := os.ReadFile(args[0])
		if err != nil {
			return err
		}
		sealKey := cmp.Or(*keyPath, filepath.Join(*dir, outbound.SealKeyFile))
		exported, takenAt, err := control.OpenBackup(backup, sealKey)
		if err != nil {
			return fmt.Errorf("%s can't be restored: %w", args[0], err)
		}
		if err := installSealKey(*dir, sealKey); err != nil {
			return err
		}
		files, err := ownfs.Mount(cmd.Context(), *dir, slog.Default())
		if err != nil {
			return err
		}
		node, err := cluster.Restore(*dir, files, *name, exported)
		if err == nil {
			cmd.PrintErrf("node %s has the catalog of %s; start it with `warren serve`\n", node, takenAt.Format(time.RFC3339))
		}
		return err
	}
	return cmd
}

// installSealKey copies a key's file into a data directory, unless that has another cluster's.
func installSealKey(dataDir, path string) error {
	key, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	ownPath := filepath.Join(dataDir, outbound.SealKeyFile)
	own, err := os.ReadFile(ownPath)
	if err == nil && !bytes.Equal(own, key) {
		return fmt.Errorf("%s belongs to another cluster; restore into an empty --data-dir", dataDir)
	}
	if _, err := server.MakeDataDir(dataDir); err != nil {
		return err
	}
	return durable.WriteFile(ownPath, key, 0o600)
}

func recoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "recover", Short: "Start over from one surviving node, when the quorum is gone for good", Args: arguments(0, 0),
		Long: `Start over from the catalog of one surviving node, which must not be running. Prefer one
that had a vote. First make sure that the lost nodes stay down: if they come back as
they were, there are two clusters.
` + afterRebuild,
	}
	dir := cmd.Flags().String("data-dir", localDataDir(), "the node's data `directory`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		files, err := ownfs.Mount(cmd.Context(), *dir, slog.Default())
		if err != nil {
			return err
		}
		node, err := cluster.Recover(*dir, files)
		if err == nil {
			cmd.PrintErrf("node %s stands alone with its catalog; start it with `warren serve`\n", node)
		}
		return err
	}
	return cmd
}
