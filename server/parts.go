package server

import (
	"cmp"
	"context"
	"net/http"
	"path/filepath"
	"strings"
	"sync"

	"github.com/warren-sandbox/warren/api"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/node/ownfs"
)

// runsMachines reports whether there is a real node, and not a stand-in for one.
func (s *server) runsMachines() bool { return s.cfg.Control.Node == nil }

func (s *server) openCluster(ctx context.Context) (err error) {
	cfg := s.cfg.Cluster
	cfg.Dir = s.parts.Dir
	cfg.SealKey = filepath.Join(s.parts.Dir, outbound.SealKeyFile)
	cfg.MinFreeDisk = s.cfg.Node.Capacity.MinFreeDisk
	cfg.Log = s.cfg.Log
	s.parts.Cluster, err = cluster.Open(ctx, cfg)
	return err
}

// openFiles mounts the node's own filesystem, if it is to have one, and holds that to the free space of its disk until stop.
func (s *server) openFiles(ctx context.Context) (stop func(), err error) {
	s.parts.FilesDir, err = ownfs.Open(ctx, ownfs.Config{
		DataDir: s.parts.Dir, Mode: s.cfg.OwnFilesystem, Names: node.FileDirs(), Log: s.cfg.Log,
		HasMachines: node.HasMachines,
	})
	if err != nil {
		return nil, err
	}
	space, err := ownfs.OpenSpace(s.parts.FilesDir)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var follower sync.WaitGroup
	follower.Go(func() { space.Follow(ctx) })
	return func() {
		cancel()
		follower.Wait()
	}, nil
}

// openParts starts the parts that need a catalog which has caught up. Call closeParts even if it fails.
func (s *server) openParts(ctx context.Context) (err error) {
	s.cfg.Node.Login, err = control.Logins(s.parts.Cluster.Catalog, s.parts.Dir)
	if err != nil {
		return err
	}
	if err := s.openEgressPolicy(); err != nil {
		return err
	}
	if s.runsMachines() {
		if err := s.openNode(ctx); err != nil {
			return err
		}
	}
	if err := s.openControl(ctx); err != nil {
		return err
	}
	return s.parts.Cluster.MarkReconciled()
}

// closeParts closes what openParts opened, in reverse.
func (s *server) closeParts() {
	s.parts.Cluster.Catalog.GiveUp()
	if s.parts.Control != nil {
		s.parts.Control.Close()
	}
	if s.parts.Node != nil {
		s.parts.Node.Close()
	}
	if s.parts.EgressPolicy != nil {
		s.parts.EgressPolicy.Close()
	}
}

func (s *server) openEgressPolicy() error {
	cfg := s.cfg.EgressPolicy
	cfg.Catalog = s.parts.Cluster.Catalog
	cfg.Lease = s.parts.Cluster
	cfg.Dir = s.parts.Dir
	cfg.Origin = cmp.Or(strings.TrimRight(s.cfg.API.PublicURL, "/"), s.cfg.Endpoint)
	cfg.Log = s.cfg.Log
	if cfg.Egress.Upstream != nil && !cfg.NoEgress {
		cfg.Log.Warn("sandboxes go out through an upstream proxy, which looks names up again, and so must itself refuse private addresses")
	}
	g, err := outbound.Open(cfg)
	if err != nil {
		return err
	}
	s.parts.EgressPolicy = g
	return nil
}

// openNode adopts the machines that are running, and describes the node to its cluster.
func (s *server) openNode(ctx context.Context) error {
	cfg := s.cfg.Node
	cfg.Dir = s.parts.Dir
	cfg.FilesDir = s.parts.FilesDir
	cfg.Cluster = s.parts.Cluster
	cfg.Catalog = s.parts.Cluster.Catalog
	cfg.Egress = s.parts.EgressPolicy
	cfg.Trust = s.parts.EgressPolicy.Trust
	cfg.RunConfig = outbound.RunConfigOf
	cfg.Capacity.DefaultDisk = s.cfg.Control.Default.FSCapacityBytes
	cfg.Log = s.cfg.Log
	n, err := node.Open(ctx, cfg)
	if err != nil {
		return err
	}
	s.parts.Node = n

	facts := n.Facts()
	facts.Version = s.cfg.Version
	facts.Labels = s.cfg.Labels
	facts.Replicas = s.cfg.Replicas
	s.parts.Cluster.Describe(ctx, facts, n.Hints)
	return nil
}

func (s *server) openControl(ctx context.Context) error {
	cfg := s.cfg.Control
	cfg.Catalog = s.parts.Cluster.Catalog
	cfg.Cluster = s.parts.Cluster
	cfg.EgressPolicy = s.parts.EgressPolicy
	cfg.Faults = s.cfg.Node.Faults
	cfg.Dir = s.parts.Dir
	cfg.FilesDir = s.parts.FilesDir
	cfg.Log = s.cfg.Log
	if s.runsMachines() {
		cfg.Node = s.parts.Node
	}
	if s.cfg.AssetsDir != "" {
		cfg.Engine = assets.EnginePath(s.cfg.AssetsDir)
	}
	services, err := control.New(ctx, cfg)
	if err != nil {
		return err
	}
	s.parts.Control = services
	return nil
}

func (s *server) newAPI(ctx context.Context) http.Handler {
	cfg := s.cfg.API
	cfg.Control = s.parts.Control
	cfg.Relay = s.relay
	cfg.Cluster = s.parts.Cluster
	cfg.Version = s.cfg.Version
	cfg.Closing = ctx
	cfg.Log = s.cfg.Log
	if s.cfg.AssetsDir != "" {
		cfg.TerminalDir = assets.TerminalDir(s.cfg.AssetsDir)
	}
	return api.New(cfg)
}
