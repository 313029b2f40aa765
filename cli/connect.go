package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/server"
)

const (
	defaultDataDir = "/var/lib/warren"
	defaultListen  = "127.0.0.1:7700"
)

func localDataDir() string { return cmp.Or(os.Getenv("WARREN_DATA_DIR"), defaultDataDir) }

func connect(dataDir string) (*client.Client, error) {
	cfg, err := findNode(dataDir)
	if err != nil {
		return nil, err
	}
	return client.New(cfg)
}

// findNode finds the node. The admin key on this machine goes only to the node that wrote it.
func findNode(dataDir string) (none client.Config, _ error) {
	local, err := server.LocalEndpoint(dataDir)
	endpoint := strings.TrimRight(strings.TrimSpace(os.Getenv("WARREN_ENDPOINT")), "/")
	key := strings.TrimSpace(os.Getenv("WARREN_API_KEY"))
	if key == "" && err == nil && (endpoint == "" || endpoint == local) {
		data, err := os.ReadFile(filepath.Join(dataDir, control.AdminKeyFile))
		if err != nil {
			return none, fmt.Errorf("%w; set WARREN_API_KEY, or restart the node to get a new admin key", err)
		}
		key = strings.TrimSpace(string(data))
	}
	switch {
	case key != "":
		return client.Config{Endpoint: cmp.Or(endpoint, local, "http://"+defaultListen), APIKey: key}, nil
	case endpoint != "":
		return none, errors.New("WARREN_ENDPOINT is set and WARREN_API_KEY is not; an admin can make a key with `warren key create`")
	case errors.Is(err, fs.ErrPermission):
		return none, fmt.Errorf("only root can read the admin key in %s; use sudo, or set WARREN_API_KEY", dataDir)
	}
	return none, fmt.Errorf("no node is running on %s; "+
		"start one with `sudo warren serve`, or set WARREN_ENDPOINT and WARREN_API_KEY, or WARREN_DATA_DIR", dataDir)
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
