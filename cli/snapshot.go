package cli

import (
	"context"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

const evictableUsage = "let a full cache drop the image while nothing uses it, and pull it again if its registry still has it"

func snapshotCommand() *cobra.Command {
	share := func(shared bool) action {
		return func(c *client.Client, ctx context.Context, snapshot string) error {
			_, err := c.UpdateSnapshot(ctx, snapshot, client.SnapshotUpdate{Shared: &shared})
			return err
		}
	}
	names := completing(-1, snapshotNames)
	return parent("snapshot", "Make snapshots from images and sandboxes, and manage them",
		snapshotCreateCommand(), snapshotImportCommand(), snapshotCaptureCommand(), snapshotLsCommand(),
		onEach("share SNAPSHOT...", "Let every user start sandboxes from snapshots", names, share(true)),
		onEach("unshare SNAPSHOT...", "Make snapshots private again", names, share(false)),
		onEach("rm SNAPSHOT...", "Delete snapshots that no sandbox uses", names, (*client.Client).DeleteSnapshot),
	)
}

// snapshotRef is the shortest sure way to name a snapshot.
func snapshotRef(s warren.Snapshot) string {
	if len(s.Tags) == 0 {
		return s.ID
	}
	return s.Name + ":" + s.Tags[0]
}

// beginBuild starts the build of a snapshot.
type beginBuild func(ctx context.Context, c *client.Client, args []string) (warren.Snapshot, error)

// building gives a command the flags of a build, and has it wait for what begin starts.
func building(cmd *cobra.Command, spec *client.SnapshotSpec, begin beginBuild) *cobra.Command {
	cmd.Flags().BoolVar(&spec.Shared, "shared", false, "let every user start sandboxes from it")
	cmd.Flags().BoolVar(&spec.Throwaway, "throwaway", false, "copy it only to the nodes that use it")
	noWait := cmd.Flags().Bool("no-wait", false, "return while it is still building")
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		spec.Name, spec.Tag, _ = strings.Cut(args[0], ":")
		s, err := begin(ctx, c, args)
		if err == nil && !*noWait {
			s, err = awaitSnapshot(ctx, cmd, c, s)
		}
		if err != nil {
			return err
		}
		return out.value(s, snapshotRef(s))
	})
	return cmd
}

func addDiskFlag(cmd *cobra.Command, spec *client.SnapshotSpec) {
	cmd.Flags().Var((*bytesize.Size)(&spec.FSCapacityBytes), "disk",
		"the default, and least, writable disk of its sandboxes (default: the node's setting)")
}

func awaitSnapshot(ctx context.Context, cmd *cobra.Command, c *client.Client, s warren.Snapshot) (warren.Snapshot, error) {
	return c.WaitSnapshot(ctx, s.ID, func(progress string) { cmd.PrintErrf("%s: %s\n", s.Name, printable(progress)) })
}

func snapshotCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME[:TAG] --image IMAGE",
		Short: "Make a snapshot from an image in a registry or in containerd",
		Args:  arguments(1, 1),
		Example: "  warren snapshot create py --image python:3.13\n" +
			"  warren snapshot create app:v2 --image registry.example.com/app:2 --registry work",
	}
	var (
		spec      client.SnapshotSpec
		labelList []string
	)
	cmd.Flags().StringVar(&spec.Image, "image", "", "the OCI `image` to pull")
	cmd.Flags().StringVar(&spec.RegistryID, "registry", "", "pull with this `login`, from \"warren registry add\"")
	cmd.Flags().StringVar(&spec.Description, "description", "", "say what it is for")
	cmd.Flags().StringArrayVarP(&labelList, "label", "l", nil, "add a label: `KEY=VALUE` (repeatable)")
	evictable := cmd.Flags().Bool("evictable", false, evictableUsage)
	cmd.Flags().Bool("keep-image", false, "")
	_ = cmd.Flags().MarkDeprecated("keep-image", "a snapshot keeps its image unless it is --evictable")
	cmd.MarkFlagsMutuallyExclusive("evictable", "keep-image")
	_ = cmd.MarkFlagRequired("image")
	addDiskFlag(cmd, &spec)
	return building(cmd, &spec, func(ctx context.Context, c *client.Client, _ []string) (warren.Snapshot, error) {
		spec.Evictable = evictable
		spec.Labels = labels(labelList)
		if spec.RegistryID != "" {
			registry, err := c.Registry(ctx, spec.RegistryID)
			if err != nil {
				return warren.Snapshot{}, err
			}
			spec.RegistryID = registry.ID
		}
		return c.CreateSnapshot(ctx, spec)
	})
}

func snapshotImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "import NAME[:TAG] FILE", Short: "Make a snapshot from an OCI or `docker save` archive", Args: arguments(2, 2),
		Example: "  warren snapshot import app app.tar.gz\n  docker save app | warren snapshot import app -",
	}
	var spec client.SnapshotSpec
	addDiskFlag(cmd, &spec)
	return building(cmd, &spec, func(ctx context.Context, c *client.Client, args []string) (warren.Snapshot, error) {
		archive := io.Reader(os.Stdin)
		if args[1] != "-" {
			f, err := os.Open(args[1])
			if err != nil {
				return warren.Snapshot{}, err
			}
			defer f.Close()
			archive = f
		}
		return c.ImportSnapshot(ctx, client.ImportSpec{
			Name: spec.Name, Tag: spec.Tag, FSCapacityBytes: spec.FSCapacityBytes, Shared: spec.Shared, Throwaway: spec.Throwaway,
		}, archive)
	})
}

func snapshotLsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List your snapshots and the shared ones", Args: arguments(0, 0)}
	filter := withFilter(cmd)
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, _ []string) error {
		snapshots, err := c.Snapshots(ctx, *filter)
		if err != nil {
			return err
		}
		return table(out, snapshots, "NAME\tTAGS\tSTATUS\tIMAGE\tSIZE\tAGE\tUSER\tSHARED\tID\tMESSAGE", func(s warren.Snapshot) []any {
			if s.MemorySnapshotSizeBytes > 0 && s.StatusMessage == "" {
				s.StatusMessage = "with " + bytesize.Size(s.MemorySnapshotSizeBytes).String() + " of memory"
			}
			return []any{
				s.Name, strings.Join(s.Tags, ","), s.Status, s.DockerImage, bytesize.Size(s.FSUsedBytes),
				age(s.CreatedAt), s.CreatedBy, s.Shared, s.ID, s.StatusMessage,
			}
		})
	})
	return cmd
}
