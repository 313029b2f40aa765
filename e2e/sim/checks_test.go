package sim

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

// lastRequestWait lets the requests that a fault has delayed arrive.
const lastRequestWait = 1500 * time.Millisecond

// settle waits for the faults to end, and then for the cluster to come to rest. It checks the list of sandboxes against the model.
func (s *simulation) settle() {
	s.disarm()
	s.repairs.Wait()
	s.eventually("every node is ready", s.checkNodes)
	time.Sleep(lastRequestWait)
	var listed []warren.Sandbox
	s.eventually("every sandbox has settled", func() (err error) {
		listed, err = s.hosts[0].current.Sandboxes(s.t.Context(), client.Filter{})
		if err != nil {
			return err
		}
		return s.checkSettled(listed)
	})
	strays, err := s.model.settled(listed)
	s.must(err)
	for _, id := range strays {
		s.must(s.hosts[0].send(fmt.Sprintf("delete the stray %.8s", id), func(ctx context.Context) error {
			return s.hosts[0].api.DeleteSandbox(ctx, id)
		}))
	}
	s.journal.note("settled")
}

// checkNodes wants every node to find all of them ready, and voting.
func (s *simulation) checkNodes() error {
	for _, h := range s.hosts {
		ctx, cancel := context.WithTimeout(s.t.Context(), time.Second)
		nodes, err := h.current.Nodes(ctx)
		cancel()
		if err != nil {
			return fmt.Errorf("node %s: %w", h.name, err)
		}
		if len(nodes) != len(s.hosts) {
			return fmt.Errorf("node %s knows of %d nodes", h.name, len(nodes))
		}
		for _, n := range nodes {
			if n.Status != warren.NodeReady || !n.Voter {
				return fmt.Errorf("node %s finds node %s %s (voter: %t) %s", h.name, n.Name, n.Status, n.Voter, n.StatusMessage)
			}
		}
	}
	return nil
}

// checkSettled wants each sandbox to be either ready, with one working machine which is on its node,
// or at rest, with all its copies and no machine.
func (s *simulation) checkSettled(listed []warren.Sandbox) error {
	awaited := map[string]string{}
	for _, sb := range listed {
		resting := sb.Status == warren.SandboxStopped || sb.Status == warren.SandboxFailed
		switch {
		case sb.Status == warren.SandboxReady:
			awaited[sb.ID] = sb.Node
		case !resting:
			return fmt.Errorf("sandbox %.8s is %s on node %s: %s", sb.ID, sb.Status, sb.Node, sb.StatusMessage)
		case !sb.Replicated:
			return fmt.Errorf("sandbox %.8s is %s on node %s, with %d copies: %s", sb.ID, sb.Status, sb.Node, sb.Replicas, sb.StatusMessage)
		}
	}
	for _, h := range s.hosts {
		for _, vm := range h.computer.Running() {
			id := vm.MachineID()
			if awaited[id] != h.name {
				return fmt.Errorf("node %s has machine %d of sandbox %.8s, which should have none there", h.name, vm.Serial, id)
			}
			if !vm.Working() {
				return fmt.Errorf("machine %d of sandbox %.8s on node %s is frozen, paused or shut down", vm.Serial, id, h.name)
			}
			delete(awaited, id)
		}
	}
	for id, node := range awaited {
		return fmt.Errorf("sandbox %.8s is ready on node %s, and has no machine", id, node)
	}
	return nil
}

// verify starts a sandbox of a cluster that has settled, and reads all its files.
func (s *simulation) verify(sb *sandbox) {
	h := s.hosts[0]
	s.must(h.startSandbox(sb))
	for _, path := range sb.paths() {
		s.must(h.read(sb, path))
	}
}

func (s *simulation) deleteAll() {
	h := s.hosts[0]
	for _, sb := range s.model.all() {
		s.must(h.delete(sb))
	}
	s.deleteVolumes()
	snapshots, err := h.current.Snapshots(s.t.Context(), client.Filter{})
	s.must(err)
	for _, shown := range snapshots {
		if shown.Name != warren.DefaultSnapshot {
			s.must(h.send("delete "+shown.Name, func(ctx context.Context) error { return h.api.DeleteSnapshot(ctx, shown.ID) }))
		}
	}
}

// leftovers match the files that a node with no sandboxes and no snapshots has no use for.
var leftovers = []string{
	"sandboxes/*", "snapshots/*", "replicas/*", "incoming/*", "stage/*", "set-aside/*", "templates/*/machine", "volumes/*/*",
}

func (s *simulation) checkNothingLeaks() {
	s.eventually("nothing is left", func() error {
		if err := s.checkSettled(nil); err != nil {
			return err
		}
		for _, h := range s.hosts {
			if err := h.checkEmpty(); err != nil {
				return err
			}
		}
		return nil
	})
}

func (h *host) checkEmpty() error {
	for _, pattern := range leftovers {
		left, _ := fs.Glob(os.DirFS(h.dir()), pattern)
		if len(left) > 0 {
			return fmt.Errorf("node %s has %s", h.name, left)
		}
	}
	n, err := h.current.Node(h.sim.t.Context(), h.name)
	if err != nil {
		return err
	}
	if n.Sandboxes != 0 || n.Capacity.Machines != 0 || n.Capacity.VCPUs != 0 || n.Capacity.MemBytes != 0 {
		return fmt.Errorf("node %s counts %d sandboxes, and holds room for %d machines", h.name, n.Sandboxes, n.Capacity.Machines)
	}
	return nil
}
