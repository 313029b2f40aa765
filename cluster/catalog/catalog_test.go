package catalog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/sandbox"
)

func open(t *testing.T, dir string) *Catalog {
	t.Helper()
	c, err := Open(t.Context(), Config{Dir: dir, Node: "n"})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func newStored(id, user, name string) StoredSandbox {
	return StoredSandbox{ID: id, CreatedBy: user, Name: name, SnapshotID: "s", Status: warren.SandboxStopped}
}

// editStored commits any edit, even one that the life cycle has no event for.
func (c *Catalog) editStored(ctx context.Context, id string, edit func(*StoredSandbox) error) (StoredSandbox, error) {
	return update(ctx, c, c.storedSandbox, id, edit, func(sb *StoredSandbox) command { return command{PutSandbox: sb} })
}

func TestRecordsSurviveARaftSnapshotAndARestart(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	c := open(t, dir)
	testenv.Must(t, c.CreateSnapshot(ctx, Snapshot{Snapshot: warren.Snapshot{ID: "s", Name: "app"}}))
	testenv.Must(t, c.CreateSandbox(ctx, newStored("before", "u", "a").Record()))
	testenv.Must(t, c.raft.Snapshot().Error())
	testenv.Must(t, c.CreateSandbox(ctx, newStored("after", "u", "b").Record()))
	want := []sandbox.Record{}
	for _, name := range []string{"a", "b"} {
		sb, _ := c.SandboxNamed("u", name)
		want = append(want, sb)
	}
	_, err := Open(ctx, Config{Dir: dir})
	testenv.Fails(t, err, nil, "another")
	testenv.Must(t, c.Close())

	_, err = Open(ctx, Config{Dir: dir, Node: "renamed"})
	testenv.Fails(t, err, nil, "renamed")
	c = open(t, dir)
	for _, sb := range want {
		got, err := c.SandboxNamed("u", sb.Name)
		testenv.Must(t, err)
		testenv.Equal(t, sb.ID, got, sb)
	}
}

func TestChangesAtOnceAllCountAndKeepTheRules(t *testing.T) {
	c, ctx := open(t, t.TempDir()), t.Context()
	testenv.Must(t, c.CreateSnapshot(ctx, Snapshot{Snapshot: warren.Snapshot{ID: "s", Name: "app"}}))
	testenv.Must(t, c.CreateSandbox(ctx, newStored("counter", "other", "contested").Record()))
	var callers sync.WaitGroup
	for i := range 16 {
		callers.Go(func() {
			_ = c.CreateSandbox(ctx, newStored(fmt.Sprint(i), "u", "contested").Record())
			if _, err := c.editStored(ctx, "counter", func(sb *StoredSandbox) error { sb.Epoch++; return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	counter, _ := c.Sandbox("counter")
	testenv.Equal(t, "updates, and holders of the name", []int{int(counter.Epoch), len(c.Sandboxes())}, []int{16, 2})
	testenv.Fails(t, c.DeleteSnapshot(ctx, "s"), warren.ErrConflict, "in use")
}

// opensWhole checks that a format's stored log, replayed and then compacted, gives back every byte.
// It returns the compacted state.
func opensWhole(t *testing.T, version int, records func(*state) []command) *state {
	t.Helper()
	stored, err := os.ReadFile(fmt.Sprintf("testdata/log-v%d.jsonl", version))
	testenv.Must(t, err)
	replayed := newState()
	for line := range bytes.Lines(stored) {
		testenv.Equal(t, "the verdict", replayed.Apply(&raft.Log{Data: line}), nil)
	}
	restored := throughRaftSnapshot(t, replayed)
	for _, s := range []*state{replayed, restored} {
		var again bytes.Buffer
		for _, cmd := range records(s) {
			cmd.Version = version
			testenv.Must(t, json.NewEncoder(&again).Encode(cmd))
		}
		testenv.Equal(t, "the records", again.String(), string(stored))
	}
	return restored
}

func TestFormatVersion1OpensWhole(t *testing.T) {
	opensWhole(t, 1, func(s *state) []command {
		return []command{
			{PutKey: &s.keys.all()[0]}, {PutRegistry: &s.registries.all()[0]},
			{PutSnapshot: &s.snapshots.all()[0]}, {PutSandbox: &s.sandboxes.all()[0]},
		}
	})
}

func TestFormatVersion2OpensWhole(t *testing.T) {
	opensWhole(t, 2, func(s *state) []command {
		return []command{{PutSnapshot: &s.snapshots.all()[0]}, {AddSandboxes: s.sandboxes.all()}}
	})
}

func TestFormatVersion3OpensWhole(t *testing.T) {
	opensWhole(t, 3, func(s *state) []command {
		return []command{{PutSnapshot: &s.snapshots.all()[0]}, {AddSandboxes: s.sandboxes.all()}, {PutSystemKey: &s.systemKeys.all()[0]}}
	})
}

func TestFormatVersion4OpensWhole(t *testing.T) {
	opensWhole(t, 4, func(s *state) []command {
		return []command{
			{PutKey: &s.keys.all()[0]}, {PutSnapshot: &s.snapshots.all()[0]}, {PutSandbox: &s.sandboxes.all()[0]},
			{PutSecret: &s.secrets.all()[0]}, {PutApproval: &s.approvals.all()[0]},
		}
	})
}

func TestFormatVersion6OpensWhole(t *testing.T) {
	opensWhole(t, 6, func(s *state) []command {
		return []command{
			{PutCluster: &s.clusters.all()[0], Proposal: proposal{ID: "p", By: "n"}}, {PutNode: &s.nodes.all()[0]},
			{PutSnapshot: &s.snapshots.all()[0]}, {PutSandbox: &s.sandboxes.all()[0]}, {PutKey: &s.keys.all()[0]},
		}
	})
}

func TestAWatcherHearsOfWhatWasCommittedAndNothingElse(t *testing.T) {
	c, ctx := open(t, t.TempDir()), t.Context()
	testenv.Must(t, c.CreateSnapshot(ctx, Snapshot{Snapshot: warren.Snapshot{ID: "s", Name: "app"}}))
	var heard []string
	c.Watch(func(change Change) { heard = append(heard, fmt.Sprintf("%T %T", change.Before, change.After)) })
	testenv.Must(t, c.CreateSandbox(ctx, newStored("1", "u", "a").Record()))
	testenv.Fails(t, c.CreateSandboxes(ctx, decodeSandboxes([]StoredSandbox{newStored("2", "u", "b"), newStored("3", "u", "a")})), warren.ErrConflict)
	testenv.Must(t, c.CreateApproval(ctx, Approval{Approval: warren.Approval{ID: "a", SandboxID: "1"}}))
	_, err := c.UpdateApproval(ctx, "a", func(a *Approval) error { a.Used = true; return nil })
	testenv.Must(t, errors.Join(err, c.DeleteSandbox(ctx, "1")))
	testenv.Equal(t, "changes", heard, []string{
		"<nil> sandbox.Record", "<nil> catalog.Approval", "catalog.Approval catalog.Approval", "catalog.Approval <nil>", "sandbox.Record <nil>",
	})
}

func TestSandboxesAreAddedTogetherOrNotAtAll(t *testing.T) {
	c, ctx := open(t, t.TempDir()), t.Context()
	testenv.Must(t, c.CreateSnapshot(ctx, Snapshot{Snapshot: warren.Snapshot{ID: "s", Name: "app"}}))
	testenv.Must(t, c.CreateSandboxes(ctx, decodeSandboxes([]StoredSandbox{newStored("1", "u", "a"), newStored("2", "u", "b")})))
	testenv.Fails(t, c.CreateSandboxes(ctx, decodeSandboxes([]StoredSandbox{newStored("3", "u", "c"), newStored("4", "u", "a")})), warren.ErrConflict, `"a"`)
	testenv.Fails(t, c.CreateSandboxes(ctx, decodeSandboxes([]StoredSandbox{newStored("3", "u", "c"), newStored("1", "u", "d")})), warren.ErrConflict, "exists")
	testenv.Equal(t, "sandboxes", len(c.Sandboxes()), 2)
}

func TestANewerFormatIsRefusedAndNotHalfRead(t *testing.T) {
	for _, entry := range []string{fmt.Sprintf(`{"version":%d}`, FormatVersion+1), `{"version":1,"put_key":{"id":"k","scopes":[]}}`} {
		s := newState()
		s.Apply(&raft.Log{Data: []byte(entry)})
		testenv.Fails(t, s.unreadable(), nil, "run the release that wrote it")
		_, err := s.Snapshot()
		testenv.Fails(t, err, nil, "run the release that wrote it")
	}
}
