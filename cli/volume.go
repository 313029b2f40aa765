package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

func volumeCommand() *cobra.Command {
	return parent("volume", "Manage storage that outlives sandboxes",
		volumeCreateCommand(), volumeLsCommand(), volumeShowCommand(), volumeUpdateCommand(), volumeCloneCommand(),
		onEach("rm VOLUME...", "Delete volumes, with their files", completing(-1, volumeNames), (*client.Client).DeleteVolume),
		volumeCpCommand(), volumeFilesCommand(), volumeRemoveFilesCommand())
}

// withVolumeFlags returns what makes a spec of the flags that describe a volume.
func withVolumeFlags(cmd *cobra.Command) func(name string) client.VolumeSpec {
	description := cmd.Flags().String("description", "", "say what it holds")
	labelList := cmd.Flags().StringArrayP("label", "l", nil, "give it a label: `KEY=VALUE` (repeatable)")
	return func(name string) client.VolumeSpec {
		return client.VolumeSpec{Name: name, Description: *description, Labels: labels(*labelList)}
	}
}

func volumeCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Make an empty volume", Args: arguments(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  warren volume create data --size 20GiB\n  warren run --volume data:/mnt/data -- touch /mnt/data/hello",
	}
	size := bytesize.Size(10 << 30)
	cmd.Flags().Var(&size, "size", "the most that it can hold, rounded up to a whole GiB")
	specOf := withVolumeFlags(cmd)
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		spec := specOf(args[0])
		spec.SizeBytes = int64(size)
		v, err := c.CreateVolume(ctx, spec)
		if err != nil {
			return err
		}
		return out.value(v, v.Name)
	})
	return cmd
}

func volumeCloneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "clone VOLUME NAME", Short: "Make a volume that has all that another has now",
		Args: arguments(2, 2), ValidArgsFunction: completing(1, volumeNames),
	}
	specOf := withVolumeFlags(cmd)
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		v, err := c.CloneVolume(ctx, args[0], specOf(args[1]))
		if err != nil {
			return err
		}
		return out.value(v, v.Name)
	})
	return cmd
}

func volumeUpdateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "update VOLUME", Short: "Change a volume's description, or replace its labels",
		Args: arguments(1, 1), ValidArgsFunction: completing(1, volumeNames),
	}
	specOf := withVolumeFlags(cmd)
	out := withOutput(cmd)
	cmd.MarkFlagsOneRequired("description", "label")
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		spec := specOf(args[0])
		var update client.VolumeUpdate
		if cmd.Flags().Changed("description") {
			update.Description = &spec.Description
		}
		if cmd.Flags().Changed("label") {
			// `--label ''` removes them all.
			delete(spec.Labels, "")
			update.Labels = spec.Labels
		}
		v, err := c.UpdateVolume(ctx, args[0], update)
		if err != nil {
			return err
		}
		return out.value(v, v.Name)
	})
	return cmd
}

func volumeLsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List your volumes", Args: arguments(0, 0)}
	filter := withFilter(cmd)
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, _ []string) error {
		volumes, err := c.Volumes(ctx, *filter)
		if err != nil {
			return err
		}
		return table(out, volumes, "NAME\tSTATUS\tSIZE\tWRITER\tREADERS\tSAVED\tCOPIES\tAGE\tUSER\tMESSAGE", volumeRow)
	})
	return cmd
}

func volumeRow(v warren.Volume) []any {
	writer, readers := "-", 0
	for _, a := range v.Attachments {
		if a.ReadOnly {
			readers++
		} else {
			writer = a.SandboxName
		}
	}
	return []any{
		v.Name, v.Status, bytesize.Size(v.SizeBytes), writer, readers, ago(v.SavedAt), v.Replicas,
		age(v.CreatedAt), v.CreatedBy, v.StatusMessage,
	}
}

func volumeShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show VOLUME", Aliases: []string{"inspect"}, Short: "Print all about a volume, as JSON",
		Args: arguments(1, 1), ValidArgsFunction: completing(1, volumeNames),
	}
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		v, err := c.Volume(ctx, args[0])
		if err != nil {
			return err
		}
		return PrintJSON(cmd.OutOrStdout(), v)
	})
	return cmd
}
