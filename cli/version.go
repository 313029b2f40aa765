package cli

import (
	"fmt"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren/internal/chrelease"
)

// Version is the one that Go stamped on this program.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print Warren's version", Args: arguments(0, 0)}
	out := withOutput(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		return out.value(map[string]string{"version": Version(), "cloud_hypervisor": chrelease.Preferred.Version},
			fmt.Sprintf("warren %s, for Cloud Hypervisor %s", Version(), chrelease.Preferred.Version))
	}
	return cmd
}
