package catalog

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/sandbox"
)

func TestASandboxChangesHandsOnlyWhenNothingOfItCanRun(t *testing.T) {
	whole, checkpoint := []sandbox.Replica{{Digest: "d", UpToDate: true}}, []sandbox.Replica{{Digest: "d"}}
	for name, c := range map[string]struct {
		owner    Node
		copies   []sandbox.Replica
		failover int
		allowed  bool
	}{
		"at rest, with a whole copy":        {Node{Key: "k"}, whole, 0, true},
		"running":                           {Node{Key: "k"}, nil, 0, false},
		"running on a lost node":            {Node{Key: "k", Lost: true}, nil, 0, false},
		"with failover, while it is leased": {Node{Key: "k"}, checkpoint, 5, false},
		"with failover, on a removed node that may still be leased": {Node{Key: "k", Removed: true}, checkpoint, 5, false},
		"with failover, on a lost node":                             {Node{Key: "k", Lost: true}, checkpoint, 5, true},
		"on a node that a restored catalog awaits":                  {Node{Lost: true}, whole, 5, false},
	} {
		s, sb := newState(), newStored("1", "u", "a")
		c.owner.Name, sb.Node, sb.Status, sb.Disks, sb.Replicas, sb.FailoverCheckpointSeconds = "old", "old", warren.SandboxReady, 1, c.copies, c.failover
		testenv.Must(t, errors.Join(s.putNode(c.owner, 1), s.putSnapshot(Snapshot{Snapshot: warren.Snapshot{ID: "s"}}, 2), s.putSandbox(sb, 3)))
		sb.Revision, sb.Node = 3, "new"
		testenv.Fails(t, s.putSandbox(sb, 4), nil, "new epoch")
		sb.Epoch++
		testenv.Equal(t, name, s.putSandbox(sb, 4) == nil, c.allowed)
	}
}

func TestARebuiltCatalogIsWholeAndGoesOn(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	c := open(t, dir)
	_, err := c.UpdateNode(ctx, "other", func(n *Node) error { n.Key = "k"; return nil })
	testenv.Must(t, errors.Join(err, c.CreateSnapshot(ctx, Snapshot{Snapshot: warren.Snapshot{ID: "s"}}), c.raft.Snapshot().Error(), c.CreateSandbox(ctx, newStored("1", "u", "a").Record())))
	want := c.Sandboxes()
	_, _, err = Salvage(dir)
	testenv.Fails(t, err, warren.ErrConflict, "another node")
	testenv.Must(t, c.Close())
	exported, name, err := Salvage(dir)
	rebuilt := filepath.Join(t.TempDir(), "catalog")
	testenv.Must(t, err)
	made, err := Rebuild(rebuilt, name, exported)
	testenv.Must(t, err)

	c = open(t, rebuilt)
	testenv.Equal(t, "its records", []any{c.Sandboxes(), c.Cluster(), made.Generation > 0, c.Member("other").PendingRejoin()}, []any{want, made, true, true})
	testenv.Must(t, errors.Join(c.CreateSandbox(ctx, newStored("2", "u", "b").Record()), c.Close()))
	if all := open(t, rebuilt).Sandboxes(); len(all) != 2 || all[1].Revision <= all[0].Revision {
		t.Errorf("after a commit and a restart it has %+v", all)
	}
}
