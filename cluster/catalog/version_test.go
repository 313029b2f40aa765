package catalog

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"reflect"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

const day = 24 * 3600

// withTimers is a catalog of version 7 whose records are named for where their timers came from.
func withTimers() raftSnapshot {
	snap := raftSnapshot{Version: 7, Index: 10, Nodes: []Node{{Name: "old", Key: "k", Revision: 1}}}
	snap.Snapshots = []Snapshot{{Snapshot: warren.Snapshot{ID: "s"}, Revision: 1}}
	for id, days := range map[string][2]int{"default": {14, 30}, "chosen": {30, 14}} {
		sb := newStored("sandbox-"+id, "u", id)
		sb.DeleteAfterStopSeconds, sb.Revision = days[0]*day, 2
		snapshot := Snapshot{Lifecycle: Lifecycle{Carried: true, DeleteAfterStopSeconds: days[0] * day}, Revision: 3}
		snapshot.ID = "snapshot-" + id
		i := Interpreter{Revision: 4}
		i.ID, i.Name, i.DeleteAfterIdleSeconds = "interpreter-"+id, id, days[1]*day
		snap.Sandboxes = append(snap.Sandboxes, sb)
		snap.Snapshots = append(snap.Snapshots, snapshot)
		snap.Interpreters = append(snap.Interpreters, i)
	}
	return snap
}

// timersOf returns the days of a sandbox, a snapshot and an interpreter.
func timersOf(t *testing.T, c *Catalog, id string) []int {
	t.Helper()
	sb, err := c.Sandbox("sandbox-" + id)
	testenv.Must(t, err)
	snap, err := c.Snapshot("snapshot-" + id)
	testenv.Must(t, err)
	i, err := c.Interpreter("interpreter-" + id)
	testenv.Must(t, err)
	return []int{sb.DeleteAfterStopSeconds / day, snap.Lifecycle.DeleteAfterStopSeconds / day, i.DeleteAfterIdleSeconds / day}
}

// openMixed opens a catalog whose other node, "old", reads the version that is stored in reads.
func openMixed(t *testing.T) (c *Catalog, reads *atomic.Int64) {
	dir := filepath.Join(t.TempDir(), "catalog")
	testenv.Must(t, write(dir, "n", withTimers()))
	reads = &atomic.Int64{}
	reads.Store(7)
	c, err := Open(t.Context(), Config{Dir: dir, Reads: func(string) int { return int(reads.Load()) }})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c, reads
}

func allowNothing(sb *StoredSandbox) error {
	sb.ProxyConfig = &warren.ProxyConfig{AccessControl: warren.AccessControl{AllowList: []string{}}}
	return nil
}

func TestFormatVersion12OpensWhole(t *testing.T) {
	s := opensWhole(t, 12, func(s *state) []command {
		return []command{{RaiseVersion: &raise{Readers: []string{"n"}}}, {PutSecret: &s.secrets.all()[0]}}
	})
	testenv.Equal(t, "the cluster version", s.version, 12)
	testenv.Equal(t, "the secret's labels", s.secrets.all()[0].Labels, map[string]string{"key": "labels"})
}

func TestFormatVersion11OpensWhole(t *testing.T) {
	s := opensWhole(t, 11, func(s *state) []command {
		return []command{{RaiseVersion: &raise{Readers: []string{"n"}}}, {PutVolume: &s.volumes.all()[0]}}
	})
	testenv.Equal(t, "the cluster version", s.version, 11)
}

func TestFormatVersion10OpensWhole(t *testing.T) {
	s := opensWhole(t, 10, func(s *state) []command {
		return []command{{RaiseVersion: &raise{Readers: []string{"n"}}}, {PutSnapshot: &s.snapshots.all()[0]}}
	})
	testenv.Equal(t, "the cluster version", s.version, 10)
	testenv.Equal(t, "the packs", s.snapshots.all()[0].Packs, []PackShare{{Pack: "p", PackBytes: 9, Bytes: 5}})
}

func TestFormatVersion9OpensWhole(t *testing.T) {
	s := opensWhole(t, 9, func(s *state) []command {
		return []command{{RaiseVersion: &raise{Readers: []string{"n"}}}, {PutSnapshot: &s.snapshots.all()[0]}, {PutSandbox: &s.sandboxes.all()[0]}}
	})
	testenv.Equal(t, "the cluster version", s.version, 9)
	testenv.Equal(t, "the command", s.sandboxes.all()[0].Record().StartupCommand.Argv, []string{"serve", "--port", "80"})
}

func TestFormatVersion8OpensWhole(t *testing.T) {
	s := opensWhole(t, 8, func(s *state) []command {
		return []command{
			{RaiseVersion: &raise{Readers: []string{"n"}}}, {PutKey: &s.keys.all()[0]}, {PutSnapshot: &s.snapshots.all()[0]},
			{PutSandbox: &s.sandboxes.all()[0]}, {PutInterpreter: &s.interpreters.all()[0]},
			{PutReservation: &s.reservations.all()[0]}, {DeleteReservation: new("ended")},
		}
	})
	testenv.Equal(t, "the cluster version", s.version, 8)
	testenv.Equal(t, "the allow list", s.sandboxes.all()[0].ProxyConfig.AccessControl.AllowList, []string{})
}

func TestANewCatalogIsAtTheNewestVersion(t *testing.T) {
	testenv.Equal(t, "the version", open(t, t.TempDir()).Version(), FormatVersion)
}

func TestTheVersionWaitsForEveryNode(t *testing.T) {
	c, reads := openMixed(t)
	ctx := t.Context()
	for version, says := range map[int64]string{7: "node old runs an older one", 0: "node old doesn't answer"} {
		reads.Store(version)
		testenv.Must(t, c.RaiseVersion(ctx))
		_, err := c.editStored(ctx, "sandbox-chosen", allowNothing)
		testenv.Fails(t, err, warren.ErrConflict, "an empty allow_list", says)
	}
	testenv.Must(t, c.CreateSandbox(ctx, newStored("new", "u", "new").Record()))
	var entry raft.Log
	testenv.Must(t, c.store.GetLog(c.Index(), &entry))
	exported, err := c.Export()
	testenv.Must(t, err)
	testenv.Contains(t, string(entry.Data), `{"version":7,`)
	testenv.Contains(t, string(exported), `{"version":7,`)

	reads.Store(FormatVersion)
	_, err = c.editStored(ctx, "sandbox-chosen", allowNothing)
	testenv.Must(t, err)
	testenv.Equal(t, "the version, and that of a Raft snapshot", []int{c.Version(), throughRaftSnapshot(t, c.state).version}, []int{FormatVersion, FormatVersion})
}

func TestANodeThatJoinsMeanwhileHoldsTheVersionBack(t *testing.T) {
	c, _ := openMixed(t)
	err := c.propose(t.Context(), command{Version: FormatVersion, RaiseVersion: &raise{Readers: []string{"n"}}})
	testenv.Fails(t, err, errStale)
	testenv.Equal(t, "the version", c.Version(), 7)
}

func TestRaisingTheVersionClearsDefaultTimersOnce(t *testing.T) {
	c, reads := openMixed(t)
	ctx := t.Context()
	mayExpire := func() (all []bool) {
		for _, id := range []string{"sandbox-default", "interpreter-default", "sandbox-chosen", "interpreter-chosen"} {
			all = append(all, c.MayExpire(id))
		}
		return all
	}
	testenv.Equal(t, "the defaults, beside an old node", timersOf(t, c, "default"), []int{14, 14, 30})
	testenv.Equal(t, "what may expire then", mayExpire(), []bool{false, false, true, true})
	readBefore, _ := c.storedSandbox("sandbox-default")

	reads.Store(FormatVersion)
	testenv.Must(t, c.RaiseVersion(ctx))
	testenv.Equal(t, "the defaults", timersOf(t, c, "default"), []int{0, 0, 0})
	testenv.Equal(t, "the chosen", timersOf(t, c, "chosen"), []int{30, 30, 14})
	testenv.Equal(t, "what may expire", mayExpire(), []bool{false, false, true, true})
	testenv.Fails(t, c.propose(ctx, command{PutSandbox: &readBefore}), errStale)

	_, err := c.editStored(ctx, "sandbox-default", func(sb *StoredSandbox) error { sb.DeleteAfterStopSeconds = 14 * day; return nil })
	testenv.Must(t, err)
	testenv.Must(t, c.propose(ctx, command{RaiseVersion: &raise{Readers: []string{"n", "old"}}}))
	testenv.Must(t, c.Close())
	c = open(t, c.cfg.Dir)
	testenv.Equal(t, "14 days that were chosen later", fmt.Sprint(timersOf(t, c, "default")[0], c.MayExpire("sandbox-default")), "14 true")
}

func TestARestoredBackupOfVersion7LosesItsDefaultTimers(t *testing.T) {
	backup, err := json.Marshal(withTimers())
	testenv.Must(t, err)
	dir := filepath.Join(t.TempDir(), "catalog")
	_, err = Rebuild(dir, "n", backup)
	testenv.Must(t, err)
	c := open(t, dir)
	testenv.Equal(t, "the version", c.Version(), FormatVersion)
	testenv.Equal(t, "the defaults", timersOf(t, c, "default"), []int{0, 0, 0})
	testenv.Equal(t, "the chosen", timersOf(t, c, "chosen"), []int{30, 30, 14})
}

func TestANewFieldIsFoundAtAnyDepth(t *testing.T) {
	type inner struct {
		Old   int      `json:"old"`
		Count *int     `json:"count,omitempty" since:"8"`
		Names []string `json:"names,omitempty" since:"8"`
		Kept  []string `json:"kept,omitzero" since:"8"`
	}
	type outer struct {
		inner
		List  []inner           `json:"list"`
		Named map[string]*inner `json:"named"`
	}
	for want, v := range map[string]outer{
		"":      {inner: inner{Old: 1, Names: []string{}}, Named: map[string]*inner{"nil": nil}},
		"count": {inner: inner{Count: new(0)}},
		"names": {List: []inner{{}, {Names: []string{"a"}}}},
		"kept":  {Named: map[string]*inner{"a": {Kept: []string{}}}},
	} {
		testenv.Equal(t, "the field that version 7 lacks", newerField(reflect.ValueOf(&v), 7), want)
		testenv.Equal(t, "the field that version 8 lacks", newerField(reflect.ValueOf(&v), 8), "")
	}
}
