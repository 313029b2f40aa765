package script

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/internal/testenv"
)

var fixtureState = catalog.StateRef{Seq: 1, Digest: "df69df979e3f198f525f0c6bad54df74c408a4c43954fd05ce2b0f3dfa3eb085"}

// services are the nodes of a cluster on loopback, by name. They have no engine, so they only keep states.
type services map[string]*Service

func startServices(t *testing.T, names ...string) services {
	all, token, log := services{}, "", slog.New(slog.DiscardHandler)
	for _, name := range names {
		dir := t.TempDir()
		key := filepath.Join(dir, "seal.key")
		testenv.Must(t, os.WriteFile(key, []byte("the key"), 0o600))
		c, err := cluster.Open(t.Context(), cluster.Config{Dir: dir, SealKey: key, Name: name, Listen: "127.0.0.1:0", Join: token, Log: log})
		testenv.Must(t, err)
		t.Cleanup(c.Close)
		testenv.Must(t, c.Await(t.Context()))
		c.Describe(t.Context(), catalog.Facts{}, func() (h membership.Hints) {
			h.Capacity.FreeDiskBytes = 1 << 30
			return h
		})
		all[name] = New(Config{Cluster: c, Dir: dir, Log: log})
		all[name].Start()
		t.Cleanup(all[name].Close)
		c.Advance(membership.Ready)
		if token == "" {
			made, err := c.Token(t.Context(), time.Hour)
			testenv.Must(t, err)
			token = made.Token
		}
	}
	for _, s := range all {
		testenv.Eventually(t, "every node can take a copy", func() bool {
			return len(placement.StorageAmong(s.Cluster.Candidates()).Able) == len(names)
		})
	}
	return all
}

// create records an interpreter that node a owns, and gives each holder its state.
func (all services) create(t *testing.T, holders ...string) (id string) {
	i := catalog.Interpreter{State: fixtureState, Holders: holders}
	i.ID, i.Node = uuid.NewString(), "a"
	i.Name = i.ID
	for _, name := range holders {
		all.give(t, name, i.ID)
	}
	testenv.Must(t, all["a"].catalog.CreateInterpreter(t.Context(), i))
	for _, s := range all {
		testenv.Eventually(t, "every node knows the interpreter", func() bool {
			_, err := s.catalog.Interpreter(i.ID)
			return err == nil
		})
	}
	return i.ID
}

func (all services) give(t *testing.T, name, id string) {
	file, err := os.ReadFile("testdata/saved-v1")
	testenv.Must(t, err)
	testenv.Must(t, all[name].store.receive(id, fixtureState, bytes.NewReader(file)))
}

// awaitCopies waits until an interpreter has two holders, one of them its owner, and both have a good copy.
func (all services) awaitCopies(t *testing.T, id string) {
	t.Helper()
	testenv.Eventually(t, "two nodes hold a good copy", func() bool {
		i, _ := all["a"].catalog.Interpreter(id)
		isBad := func(name string) bool { return all[name].store.verify(id, i.State) != nil }
		return len(i.Holders) == 2 && slices.Contains(i.Holders, "a") && !slices.ContainsFunc(i.Holders, isBad)
	})
}

func TestStatesAreReplicated(t *testing.T) {
	all := startServices(t, "a", "b", "c")

	t.Run("a step's state is on another node before it is committed", func(t *testing.T) {
		owner, i := all["a"], catalog.Interpreter{}
		i.ID = uuid.NewString()
		testenv.Eventually(t, "another node has taken a state", func() bool {
			staged, err := owner.store.stage(i.ID)
			testenv.Must(t, err)
			defer unstage(staged)
			state, err := owner.keep(t.Context(), i, &saved{staged: staged}, withinQuota)
			testenv.Must(t, err)
			for _, name := range state.holders {
				testenv.Must(t, all[name].store.verify(i.ID, state.ref))
			}
			return len(state.holders) == 2
		})
	})
	t.Run("the owner makes up for too few copies", func(t *testing.T) {
		all.awaitCopies(t, all.create(t, "a"))
	})
	t.Run("a surplus copy is given up", func(t *testing.T) {
		all.awaitCopies(t, all.create(t, "a", "b", "c"))
	})
	for _, loser := range []string{"a", "b"} {
		t.Run(fmt.Sprintf("node %s replaces a copy that it has lost", loser), func(t *testing.T) {
			id := all.create(t, "a", "b")
			all[loser].store.remove(id, fixtureState)
			all[loser].replicator.Enqueue(id)
			all.awaitCopies(t, id)
		})
	}
	t.Run("of a state that no node has, only the last claim stays", func(t *testing.T) {
		id := all.create(t, "a", "b")
		testenv.Eventually(t, "a claim has been withdrawn", func() bool {
			for _, name := range []string{"a", "b"} {
				all[name].store.remove(id, fixtureState)
				all[name].replicator.Enqueue(id)
			}
			i, _ := all["a"].catalog.Interpreter(id)
			return len(i.Holders) == 1
		})
	})
	t.Run("a file that no record names goes only once it is old", func(t *testing.T) {
		s, old, recent := all["b"], uuid.NewString(), uuid.NewString()
		all.give(t, "b", old)
		all.give(t, "b", recent)
		testenv.Must(t, os.Chtimes(s.store.path(old, fixtureState), time.Time{}, time.Now().Add(-2*orphanLife)))
		kind := &stateKind{Service: s}
		testenv.Eventually(t, "the old file is gone", func() bool {
			kind.Collect(recent)
			kind.Collect(old)
			return !s.store.has(old, fixtureState)
		})
		testenv.Must(t, s.store.verify(recent, fixtureState))
	})
}
