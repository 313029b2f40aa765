package catalog

import (
	"errors"
	"maps"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/sandbox"
)

// This file is the state machine's side of sandboxes: their index, and the rules that every node applies to a commit.

func (s StoredSandbox) id() string       { return s.ID }
func (s StoredSandbox) revision() uint64 { return s.Revision }

// indexKeys leaves out the name and the keys of a sandbox that is being deleted, which frees them.
func (s StoredSandbox) indexKeys() []indexKey {
	keys := []indexKey{usesSnapshot(s.SnapshotID), onNode(s.Node)}
	if len(s.Replicas) > 0 {
		keys = append(keys, hasReplica)
	}
	// One that is being deleted has yet to save its volumes.
	for _, v := range s.Volumes {
		keys = append(keys, usesVolume(v.VolumeID))
		if !v.ReadOnly {
			keys = append(keys, writesVolume(v.VolumeID))
		}
	}
	if s.Status == warren.SandboxDeleting {
		return keys
	}
	keys = append(keys, named(s.CreatedBy, s.Name))
	if s.Ticket != "" {
		keys = append(keys, placedWith(s.Ticket))
	}
	if s.InterpreterID != "" {
		keys = append(keys, madeBy(s.InterpreterID))
	}
	if s.Idempotency.Key != "" {
		keys = append(keys, madeWith(s.CreatedBy, s.Idempotency.Key))
	}
	return keys
}

// hasReplica is the key of every sandbox that has one.
var hasReplica = indexKey{field: "replica"}

func named(user, name string) indexKey   { return indexKey{"name", user, name} }
func madeWith(user, key string) indexKey { return indexKey{"idempotency", user, key} }
func placedWith(ticket string) indexKey  { return indexKey{"ticket", "", ticket} }
func onNode(name string) indexKey        { return indexKey{"node", "", name} }
func usesSnapshot(id string) indexKey    { return indexKey{"snapshot", "", id} }

func (s StoredSandbox) clone() StoredSandbox {
	s.Links = slices.Clone(s.Links)
	s.SharedWith = slices.Clone(s.SharedWith)
	s.Labels = maps.Clone(s.Labels)
	s.NodeLabels = maps.Clone(s.NodeLabels)
	s.Replicas = slices.Clone(s.Replicas)
	for i := range s.Replicas {
		s.Replicas[i].Holders = slices.Clone(s.Replicas[i].Holders)
	}
	s.RunConfig.EnvVars = maps.Clone(s.RunConfig.EnvVars)
	s.StartupCommand.Argv = slices.Clone(s.StartupCommand.Argv)
	s.ProxyConfig = CloneProxyConfig(s.ProxyConfig)
	s.Opaque.Data = slices.Clone(s.Opaque.Data)
	s.StoppedAt = clonePointer(s.StoppedAt)
	s.Volumes = slices.Clone(s.Volumes)
	s.Mounts = CloneMounts(s.Mounts)
	if s.Ports != nil {
		s.Ports = &sandbox.Ports{Host: s.Ports.Host, HTTPS: slices.Clone(s.Ports.HTTPS)}
	}
	return s
}

func (s *state) putSandbox(sb StoredSandbox, index uint64) (err error) {
	if err := s.sandboxes.admit(sb); err != nil {
		return err
	}
	if _, ok := s.snapshots.rows[sb.SnapshotID]; !ok {
		return s.snapshots.missing(sb.SnapshotID)
	}
	if err := s.checkUnique(sb); err != nil {
		return err
	}
	old := s.sandboxes.rows[sb.ID]
	if err := s.checkOwner(old, sb); err != nil {
		return err
	}
	if old.ID == "" {
		defer func() {
			if err != nil {
				s.removeCopiesOf(sb)
			}
		}()
		if err := s.attachVolumes(sb, index); err != nil {
			return err
		}
	}
	if err := s.judgeSandbox(old, sb); err != nil {
		return err
	}
	if err := s.allowMade(sb.InterpreterID, 1); err != nil && sb.Revision == 0 {
		return err
	}
	sb.Revision = index
	s.sandboxes.put(sb)
	return nil
}

func (s *state) checkUnique(sb StoredSandbox) error {
	switch {
	case sb.Status == warren.SandboxDeleting:
		return nil
	case s.sandboxes.taken(named(sb.CreatedBy, sb.Name), sb.ID):
		return warren.Errorf(warren.ErrConflict, "you already have a sandbox named %q; delete it or choose another name", sb.Name)
	case s.sandboxes.taken(madeWith(sb.CreatedBy, sb.Idempotency.Key), sb.ID):
		return warren.Errorf(warren.ErrConflict, "another create has that idempotency key; try again")
	case s.sandboxes.taken(placedWith(sb.Ticket), sb.ID):
		return warren.Errorf(warren.ErrConflict, "another node has already made the sandbox")
	}
	return nil
}

// checkOwner keeps a sandbox from having two owners, whatever the node that proposes a change believes.
func (s *state) checkOwner(old, sb StoredSandbox) error {
	if old.ID == "" || old.Node == sb.Node {
		return nil
	}
	owner := s.nodes.rows[old.Node]
	record := old.Record()
	if old.Pausing {
		// Version 7 can hold this for a failed sandbox too, and every node must reach the same verdict on it.
		record.Phase = sandbox.Pausing
	}
	switch {
	case sb.Epoch <= old.Epoch:
		return errors.New("a sandbox changes hands only with a new epoch")
	case owner.PendingRejoin():
		return warren.Errorf(warren.ErrConflict, "node %s has not joined the restored cluster; join it again, or remove it", old.Node)
	case !record.MayChangeOwner(owner.Lost):
		return warren.Errorf(warren.ErrConflict, "sandbox %q may still be running on node %s", old.Name, old.Node)
	}
	return nil
}

// putSandboxes adds all the sandboxes, or none.
func (s *state) putSandboxes(all []StoredSandbox, index uint64) error {
	for i, sb := range all {
		if err := s.putSandbox(sb, index); err != nil {
			for _, added := range all[:i] {
				s.sandboxes.remove(added.ID)
				s.removeCopiesOf(added)
			}
			return err
		}
	}
	return nil
}

func (s *state) deleteSandbox(id string) {
	s.deleteApprovalsOf(id)
	s.removeCopiesOf(s.sandboxes.rows[id])
	s.sandboxes.remove(id)
}
