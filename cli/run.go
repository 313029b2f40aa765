package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] [--] [COMMAND [ARG...]]",
		Short: "Create a sandbox, and run a command in it",
		Long: `Create a sandbox and run a command in it. The sandbox is deleted afterwards,
unless it has a --name or --keep is given. With no command it is kept, and its
name is printed.

` + exitCodeHelp,
		Example: "  warren run -- uname -r\n  warren run --image python:3.13 -- python3 -V\n" +
			"  warren run --name dev --memory 4GiB\n  warren run -t bash\n" +
			"  warren run --name db --image postgres --run-entrypoint -e POSTGRES_PASSWORD=secret",
	}
	var (
		spec                  client.SandboxSpec
		image, startup        string
		labelList, nodeLabels []string
		idle, failover        time.Duration
		keep, remove          bool
	)
	flags := cmd.Flags()
	flags.StringVar(&spec.Name, "name", "", "name the sandbox, and keep it")
	flags.StringVar(&spec.Snapshot, "snapshot", "", "start from this snapshot: `name[:tag]` or id")
	flags.StringVar(&image, "image", "", "start from this public OCI `image`, pulled the first time")
	flags.StringVar(&startup, "startup", "", "keep this shell `command` running, in place of the snapshot's; '' for none")
	flags.BoolVar(&spec.RunEntrypoint, "run-entrypoint", false, "keep the image's ENTRYPOINT and CMD running, as a container would")
	flags.IntVar(&spec.VCPUs, "vcpus", 0, "number of processors (default: the snapshot's, or the node's setting)")
	flags.Var((*bytesize.Size)(&spec.MemBytes), "memory", "memory, like 512MiB (default: the snapshot's, or the node's setting)")
	flags.Var((*bytesize.Size)(&spec.FSCapacityBytes), "disk", "writable disk (default: the snapshot's)")
	flags.StringArrayVarP(&labelList, "label", "l", nil, "add a label: `KEY=VALUE` (repeatable)")
	flags.DurationVar(&idle, "idle-ttl", 0, "pause the sandbox once it has been idle this long; 0 for never (default: the node's setting)")
	flags.BoolVar(&spec.PreserveMemoryOnStop, "preserve-memory", false, "make every stop a pause, which keeps the running processes")
	flags.BoolVar(&spec.ColdBoot, "boot", false, "boot a kernel, in place of restoring memory")
	flags.StringVar(&spec.Node, "node", "", "start on the node of this `name`")
	flags.StringArrayVar(&nodeLabels, "node-label", nil, "run only on nodes with this label: `KEY=VALUE` (repeatable)")
	flags.DurationVar(&failover, "failover", 0, "save a checkpoint this often, and restart from it if the node is lost")
	flags.BoolVar(&spec.Throwaway, "throwaway", false, "keep no copy on other nodes")
	flags.BoolVar(&keep, "keep", false, "keep the sandbox after the command")
	flags.BoolVar(&remove, "rm", false, "delete the sandbox after the command, even if it has a name")
	cmd.MarkFlagsMutuallyExclusive("snapshot", "image")
	cmd.MarkFlagsMutuallyExclusive("startup", "run-entrypoint")
	cmd.MarkFlagsMutuallyExclusive("keep", "rm")
	_ = cmd.RegisterFlagCompletionFunc("snapshot", completing(-1, snapshotNames))
	f := withExecFlags(cmd)
	out := withOutput(cmd)
	f.addStreamFlags(cmd)
	network := withNetworkFlags(cmd)
	storage := withStorageFlags(cmd)

	cmd.RunE = calling(func(ctx context.Context, c *client.Client, argv []string) (err error) {
		switch {
		case len(argv) == 0 && (remove || f.tty || f.interactive || f.timeout != 0):
			return errors.New("--rm, --tty, --interactive and --timeout need a command, as in `warren run -t bash`")
		case len(argv) > 0 && out.json:
			return errors.New("--json describes the new sandbox, so it can't be used with a command")
		case idle < 0 || failover < 0:
			return errors.New("--idle-ttl and --failover can't be negative")
		}
		if err := storage.applyTo(&spec); err != nil {
			return err
		}
		var carried warren.Snapshot
		if spec.Snapshot != "" && network.given() {
			if carried, err = c.Snapshot(ctx, spec.Snapshot); err != nil {
				return err
			}
		}
		if spec.ProxyConfig, err = network.applyTo(carried.ProxyConfig); err != nil {
			return err
		}
		if image != "" {
			s, err := snapshotOf(ctx, cmd, c, image, "")
			if err != nil {
				return err
			}
			spec.Snapshot = s.ID
			isServer := s.ImageConfig != nil && len(s.ImageConfig.ExposedPorts) > 0
			if isServer && len(argv) == 0 && !spec.RunEntrypoint && !flags.Changed("startup") {
				cmd.PrintErrln("warren: the image's own program isn't started; --run-entrypoint starts it")
			}
		}
		if flags.Changed("startup") {
			spec.StartupCommand = &warren.StartupCommand{Line: startup}
		}
		spec.Labels = labels(labelList)
		spec.RunConfig = f.runConfig()
		if flags.Changed("idle-ttl") {
			spec.IdleTTLSeconds = new(wholeSeconds(idle))
		}
		spec.NodeLabels = labels(nodeLabels)
		spec.FailoverCheckpointSeconds = wholeSeconds(failover)
		remove = remove || len(argv) > 0 && !keep && spec.Name == ""
		if remove {
			// If this process is killed, the sandbox goes soon after it idles.
			spec.DeleteAfterStopSeconds = new(60)
		}
		sb, err := c.CreateSandbox(ctx, spec)
		if err := network.report(sb, err); err != nil {
			return storage.mounts.Locate(err)
		}
		if len(argv) == 0 {
			return out.value(sb, sb.Name)
		}
		if remove {
			defer func() { err = discard(ctx, cmd, c, sb, err) }()
		} else if spec.Name == "" {
			cmd.PrintErrln("warren: keeping sandbox", sb.Name)
		}
		return f.run(ctx, c, sb.ID, argv)
	})
	return cmd
}

// discard deletes a sandbox even if ctx has ended, and says so if it can't. outcome is that of its command, which it returns.
// A command that succeeded fails after all if what it wrote to a volume or a bucket couldn't be kept.
func discard(ctx context.Context, cmd *cobra.Command, c *client.Client, sb warren.Sandbox, outcome error) error {
	keepsWrites := len(sb.Volumes) > 0 || sb.MountConfig != nil
	patience := 30 * time.Second
	if keepsWrites {
		patience = time.Hour
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	err := c.DeleteSandbox(ctx, sb.ID)
	switch {
	case err == nil || errors.Is(err, warren.ErrNotFound):
	case keepsWrites && outcome == nil:
		return fmt.Errorf("sandbox %s is left: %w", sb.Name, err)
	default:
		cmd.PrintErrf("warren: sandbox %s is left: %v\n", sb.Name, err)
	}
	return outcome
}
