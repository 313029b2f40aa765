// Package server joins the cluster, the egress policy, the machines, the operations and the API into one running node.
// It touches no state of the process, so several nodes can run in one.
//
// It is implementation, and no part of Warren's Go API.
package server

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	// quietWait is how long a node waits for a quorum before it says so.
	quietWait = 2 * time.Second
	// readyPoll is how often a node that has started checks whether it is ready.
	readyPoll = 100 * time.Millisecond
)

// server is the state of one call of [Run].
type server struct {
	cfg   Config
	parts Parts
	http  *httpServer
	// relay carries requests to the nodes that own their sandboxes.
	relay     http.RoundTripper
	published bool
}

// Run runs a node until ctx ends, its listener fails, or its cluster removes it. If ctx ends after the node has
// started, Run returns nil.
//
// Every goroutine that Run starts has ended when it returns, except that of a request which ignores being cancelled.
func Run(ctx context.Context, cfg Config) error {
	defer cfg.Listener.Close()
	dir, err := MakeDataDir(cfg.Dir)
	if err != nil {
		return fmt.Errorf("--data-dir: %w", err)
	}
	s := &server{cfg: cfg, parts: Parts{Dir: dir}}
	if s.runsMachines() {
		if err := s.chooseDriver(ctx); err != nil {
			return err
		}
	}
	// The catalog's lock keeps a second node out of the directory.
	if err := s.openCluster(ctx); err != nil {
		return err
	}
	defer s.parts.Cluster.Close()
	closeFiles, err := s.openFiles(ctx)
	if err != nil {
		return err
	}
	defer closeFiles()
	return s.serve(ctx)
}

// MakeDataDir makes a data directory if need be, and returns its real path, which scopes its uids and cgroups.
func MakeDataDir(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

// serve runs all that needs an open cluster.
func (s *server) serve(caller context.Context) error {
	members := s.parts.Cluster
	// ctx ends with the caller's, or when the cluster says that the node must stop.
	ctx, stop := context.WithCancelCause(caller)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		select {
		case <-members.Done():
			stop(members.Err())
		case <-ctx.Done():
		}
	})
	relay, relayed := members.Relay()
	s.relay = relay
	s.http = startHTTPServer(ctx, s.cfg.Log, s.cfg.Listener, relayed)
	defer func() {
		stop(nil)
		s.http.shutDown()
		watcher.Wait()
	}()

	if err := s.awaitQuorum(ctx); err != nil {
		return err
	}
	defer s.closeParts()
	if err := s.openParts(ctx); err != nil {
		return err
	}
	s.http.setHandler(s.newAPI(ctx))
	s.publish()
	s.announceStart()
	stopWatching := s.watchReadiness(ctx)

	err := s.http.wait()
	s.http.shutDown()
	stopWatching()
	s.leaveSandboxes(caller)
	if err != nil {
		return err
	}
	return members.Err()
}

// awaitQuorum returns once the catalog has caught up. A node that has run before says meanwhile what it waits for.
func (s *server) awaitQuorum(ctx context.Context) error {
	caughtUp := make(chan error, 1)
	go func() { caughtUp <- s.parts.Cluster.Await(ctx) }()
	select {
	case err := <-caughtUp:
		return err
	case <-time.After(quietWait):
	}
	why := warren.Errorf(warren.ErrUnavailable, "node %s is waiting for a quorum of its cluster's voters; "+
		"start them, or if they are gone for good see `warren cluster recover --help`", s.parts.Cluster.Catalog.Self())
	s.cfg.Log.Warn(why.Error())
	if s.hasRunBefore() {
		s.http.setHandler(api.Waiting(why))
		defer s.http.setHandler(nil)
		s.publish()
		if s.cfg.OnWaiting != nil {
			s.cfg.OnWaiting()
		}
	}
	return <-caughtUp
}

func (s *server) hasRunBefore() bool {
	_, err := os.Stat(filepath.Join(s.parts.Dir, control.AdminKeyFile))
	return err == nil
}

// publish tells commands on this machine where the node listens, unless it already has.
func (s *server) publish() {
	if s.published {
		return
	}
	s.published = true
	withdraw, err := publishEndpoint(s.parts.Dir, s.cfg.Endpoint)
	// Once the listener has closed, its address is anyone's.
	s.http.beforeClosing(withdraw)
	if err != nil {
		s.cfg.Log.Warn("commands on this machine will need WARREN_ENDPOINT and WARREN_API_KEY", "error", err)
	}
}

func (s *server) announceStart() {
	attrs := []any{"url", s.cfg.Endpoint, "node", s.parts.Cluster.Catalog.Self()}
	if s.runsMachines() {
		traits := s.cfg.Node.Driver.Traits()
		attrs = append(attrs, "vmm", traits.Name, "vmm_version", traits.Version, "root_device", s.cfg.Node.RootDevice.On(traits))
	}
	attrs = append(attrs, "version", s.cfg.Version)
	s.cfg.Log.Info("listening", attrs...)
	if s.cfg.OnStarted != nil {
		s.cfg.OnStarted(s.parts)
	}
}

// watchReadiness announces, in the background, when the node becomes ready.
func (s *server) watchReadiness(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for s.parts.Control.Readiness.Check() != nil {
			if vmm.Sleep(ctx, readyPoll) != nil {
				return
			}
		}
		s.cfg.Log.Info("ready")
		if s.cfg.OnReady != nil {
			s.cfg.OnReady(s.parts)
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}

// leaveSandboxes pauses the sandboxes if the caller ended the node and asks for that. Otherwise they keep running.
func (s *server) leaveSandboxes(caller context.Context) {
	pausing := caller.Err() != nil && s.runsMachines() && s.cfg.PauseOnExit != nil && s.cfg.PauseOnExit()
	if pausing {
		s.cfg.Log.Info("shutting down; sandboxes are being paused, and the next start resumes them")
	} else {
		s.cfg.Log.Info("shutting down; sandboxes keep running, and the next start adopts them")
	}
	if s.cfg.OnStopping != nil {
		s.cfg.OnStopping(pausing)
	}
	if pausing {
		s.parts.Node.Suspend(context.WithoutCancel(caller))
	}
}
