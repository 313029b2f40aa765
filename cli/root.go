// Package cli has the commands of the program warren. It parses and checks their flags, and prints their results.
// Most call a node through package client, and `warren serve` runs one through package server.
//
// It is implementation, and no part of Warren's Go API.
package cli

import "github.com/spf13/cobra"

// NewRoot returns the command `warren`, which holds all the others.
func NewRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "warren",
		Short: "Give every AI agent a computer of its own",
		Long: `Warren runs sandboxes: microVMs that start from OCI images.

Commands reach the node at $WARREN_ENDPOINT with the key in $WARREN_API_KEY.
Without them they use the node on this machine and its admin key, which needs root.`,
		Example: "  sudo warren setup && sudo warren serve\n  sudo warren run -- python3 -c 'print(6*7)'",
		Version: Version(),
	}
	ReportErrorsPlainly(root)
	cobra.EnableCommandSorting = false
	addGroup(root, "Sandboxes:",
		runCommand(), execCommand(), shellCommand(), cpCommand(), urlCommand(), portForwardCommand(), lsCommand(), topCommand(),
		forkCommand(), restoreCommand(), moveCommand(), pauseCommand(), stopCommand(), startCommand(), rmCommand(), logsCommand())
	addGroup(root, "Storage:", volumeCommand())
	addGroup(root, "Interpreters:", jsCommand())
	addGroup(root, "Agents:", envCommand(), mcpCommand())
	addGroup(root, "Network:", networkCommand(), secretCommand(), approvalsCommand(), eventsCommand())
	addGroup(root, "Snapshots and users:",
		snapshotCommand(), buildCommand(), blueprintCommand(), prefetchCommand(), registryCommand(),
		keyCommand(), quotaCommand(), shareCommand(), unshareCommand())
	addGroup(root, "Cluster:", nodeCommand(), clusterCommand(), waitCommand())
	addGroup(root, "This machine:", setupCommand(), serveCommand(), dfCommand(), doctorCommand(), benchCommand(), versionCommand())
	return root
}

// addGroup adds commands that the help lists under one title.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}
