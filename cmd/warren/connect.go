package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/server"
)

const (
	defaultDataDir = "/var/lib/warren"
	defaultListen  = "127.0.0.1:7700"
)

func localDataDir() string { return cmp.Or(os.Getenv("WARREN_DATA_DIR"), defaultDataDir) }

// connect finds the node. The admin key on this machine goes only to the node that wrote it.
func connect(dataDir string) (*client.Client, error) {
	local, err := server.LocalEndpoint(dataDir)
	endpoint, key := strings.TrimRight(strings.TrimSpace(os.Getenv("WARREN_ENDPOINT")), "/"), strings.TrimSpace(os.Getenv("WARREN_API_KEY"))
	if key == "" && err == nil && (endpoint == "" || endpoint == local) {
		data, err := os.ReadFile(filepath.Join(dataDir, control.AdminKeyFile))
		if err != nil {
			return nil, fmt.Errorf("%w; set WARREN_API_KEY, or restart the node to get a new admin key", err)
		}
		key = strings.TrimSpace(string(data))
	}
	switch {
	case key != "":
		return client.New(client.Config{Endpoint: cmp.Or(endpoint, local, "http://"+defaultListen), APIKey: key})
	case endpoint != "":
		return nil, errors.New("WARREN_ENDPOINT is set and WARREN_API_KEY is not; an admin can make a key with `warren key create`")
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("only root can read the admin key in %s; use sudo, or set WARREN_API_KEY", dataDir)
	}
	return nil, fmt.Errorf("no node is running on %s; start one with `sudo warren serve`, or set WARREN_ENDPOINT and WARREN_API_KEY, or WARREN_DATA_DIR", dataDir)
}

// calling returns the RunE of a command that calls a node.
func calling(run func(context.Context, *client.Client, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := connect(localDataDir())
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, args)
	}
}

// each does one thing to every argument, and goes on after a failure.
func each(args []string, do func(string) error) error {
	var errs []error
	for _, arg := range args {
		errs = append(errs, do(arg))
	}
	return errors.Join(errs...)
}

// completing offers the names that list returns, for the first few arguments or for all if that is negative.
func completing(first int, list func(context.Context, *client.Client) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		c, err := connect(localDataDir())
		if err != nil || first >= 0 && len(args) >= first {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		choices := list(ctx, c)
		for i, choice := range choices {
			choices[i] = printable(choice, '\t')
		}
		return choices, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeFlag offers fixed choices for a flag's value.
func completeFlag(cmd *cobra.Command, flag string, choices ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

func sandboxNames(ctx context.Context, c *client.Client) (names []string) {
	sandboxes, _ := c.Sandboxes(ctx, client.Filter{})
	for _, sb := range sandboxes {
		names = append(names, sb.Name)
	}
	return names
}

func snapshotNames(ctx context.Context, c *client.Client) (names []string) {
	snapshots, _ := c.Snapshots(ctx, client.Filter{})
	for _, s := range snapshots {
		names = append(names, snapshotRef(s))
	}
	return names
}

// snapshotRef is the shortest sure way to name a snapshot.
func snapshotRef(s warren.Snapshot) string {
	if len(s.Tags) == 0 {
		return s.ID
	}
	return s.Name + ":" + s.Tags[0]
}

// pairs reads the values of a repeated NAME=VALUE flag. bare gives the value of a name alone.
func pairs(list []string, bare func(name string) (string, bool)) map[string]string {
	values := map[string]string{}
	for _, pair := range list {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			value, ok = bare(name)
		}
		if ok {
			values[name] = value
		}
	}
	return values
}

func labels(list []string) map[string]string {
	return pairs(list, func(string) (string, bool) { return "", true })
}
