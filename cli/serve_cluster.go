package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/pflag"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
)

var nodeLabel = regexp.MustCompile(`^([A-Za-z0-9][\w./-]{0,62})=([^\x00-\x1f]{0,255})$`)

// clusterFlags are the settings of a node among others.
type clusterFlags struct {
	config   cluster.Config
	labels   []string
	replicas int
	flags    *pflag.FlagSet
}

func (f *clusterFlags) add(flags *pflag.FlagSet) {
	f.flags = flags
	flags.StringVar(&f.config.Join, "join", "", "join the cluster that made this `token`; later starts don't need it")
	flags.StringVar(&f.config.Listen, "cluster-listen", "",
		"the address for other nodes, as `HOST:PORT` (default: "+cluster.DefaultListen+", once there is a cluster)")
	flags.StringVar(&f.config.Advertise, "advertise", "",
		"the `HOST[:PORT]` at which other nodes reach it (default: that one, or the machine's private address)")
	flags.StringArrayVar(&f.labels, "node-label", nil, "give the node a label that sandboxes can ask for: `KEY=VALUE` (repeatable)")
	flags.IntVar(&f.replicas, "replicas", 0,
		"the `count` of nodes that keep each snapshot, and each stopped or paused sandbox; the highest of any node holds (default: 2)")
}

func (f *clusterFlags) check() error {
	if f.replicas < 1 && f.flags.Changed("replicas") {
		return errors.New("--replicas must be at least 1, which keeps no second copy")
	}
	if f.config.Join == "" && f.flags.Changed("join") {
		return errors.New("--join is empty; give it the token that `warren cluster token` prints, or leave it out")
	}
	if len(f.config.Advertise) > 120 || strings.ContainsAny(f.config.Advertise, "/ ") {
		return fmt.Errorf("--advertise %.140s must be a host, like 10.0.0.5 or 10.0.0.5:7701", f.config.Advertise)
	}
	for _, label := range f.labels {
		parts := nodeLabel.FindStringSubmatch(label)
		if parts == nil {
			return fmt.Errorf("--node-label %.140q must be KEY=VALUE, like zone=a", label)
		}
		if parts[1] == warren.NodeNameLabel {
			return fmt.Errorf("--node-label can't set %s, which is always the node's name", parts[1])
		}
	}
	return nil
}
