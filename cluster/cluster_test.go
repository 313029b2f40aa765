package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// start runs a node that has no machines, on loopback.
func start(t *testing.T, dir, name, token string) (*Cluster, error) {
	cfg := Config{Dir: dir, SealKey: filepath.Join(dir, "seal.key"), Name: name, Listen: "127.0.0.1:0", Join: token, Log: slog.New(slog.DiscardHandler)}
	if token == "" {
		testenv.Must(t, os.WriteFile(cfg.SealKey, []byte("the key"), 0o600))
	}
	c, err := Open(t.Context(), cfg)
	if err != nil {
		return nil, err
	}
	t.Cleanup(c.Close)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err = c.Await(ctx)
	c.Advance(membership.Ready)
	return c, err
}

func mustStart(t *testing.T, dir, name, token string) *Cluster {
	t.Helper()
	c, err := start(t, dir, name, token)
	testenv.Must(t, err)
	return c
}

func tokenOf(t *testing.T, c *Cluster, life time.Duration) string {
	made, err := c.Token(t.Context(), life)
	testenv.Must(t, err)
	return made.Token
}

// remove tries again while the leader changes, or a loaded machine is slow to answer.
func remove(t *testing.T, through *Cluster, name string, force bool) {
	testenv.Eventually(t, "node "+name+" is removed", func() bool {
		err := through.Remove(t.Context(), name, force)
		return err == nil || errors.Is(err, warren.ErrNotFound) || through.Err() != nil
	})
}

func TestAJoinIsRefusedWithItsCauseAndLosesNothing(t *testing.T) {
	first, strangerDir := mustStart(t, t.TempDir(), "a", ""), t.TempDir()
	stranger := mustStart(t, strangerDir, "s", "")
	good, dir := tokenOf(t, first, time.Hour), t.TempDir()
	stranger.Close()
	for says, try := range map[string][3]string{
		"has expired":           {dir, "b", tokenOf(t, first, time.Nanosecond)},
		"takes a whole token":   {dir, "b", good[:len(good)-9]},
		"already has a node a":  {dir, "a", good},
		"can't be the name":     {dir, "a/b", good},
		"joining would lose it": {strangerDir, "s", good},
	} {
		_, err := start(t, try[0], try[1], try[2])
		testenv.Fails(t, err, nil, says)
	}
	testenv.Equal(t, "the other cluster", mustStart(t, strangerDir, "s", "").Catalog.Cluster().ID, stranger.Catalog.Cluster().ID)
	mustStart(t, dir, "b", good).Close()
	key, _ := os.ReadFile(filepath.Join(dir, "seal.key"))
	testenv.Equal(t, "the key that it was handed", string(key), "the key")

	// It comes back at another port, and with a token that no longer counts.
	again := mustStart(t, dir, "b", tokenOf(t, first, time.Nanosecond))
	testenv.Eventually(t, "its new address is known", func() bool { return first.Catalog.Member("b").Address == again.ownHints().Address })
}

func TestARemovalNeverCostsTheQuorum(t *testing.T) {
	a := mustStart(t, t.TempDir(), "a", "")
	token := tokenOf(t, a, time.Hour)
	mustStart(t, t.TempDir(), "b", token)
	c := mustStart(t, t.TempDir(), "c", token)
	testenv.Eventually(t, "all vote", func() bool { return a.Catalog.Servers()["b"] && a.Catalog.Servers()["c"] })
	// Gossip has yet to notice this.
	c.Close()
	for _, name := range []string{"b", "a"} {
		var err error
		testenv.Eventually(t, "there is a verdict", func() bool {
			err = a.Remove(t.Context(), name, true)
			return !errors.Is(err, warren.ErrUnavailable)
		})
		testenv.Fails(t, err, warren.ErrConflict, "no quorum without node "+name)
		testenv.Equal(t, "it is left draining", a.Catalog.Member(name).Draining, false)
	}

	mustStart(t, c.cfg.Dir, "c", token)
	testenv.Eventually(t, "it is back", func() bool { return a.Catalog.QuorumWithout("b") })
	var removals sync.WaitGroup
	for _, name := range []string{"b", "c"} {
		removals.Go(func() { remove(t, a, name, true) })
	}
	removals.Wait()
	testenv.Eventually(t, "the first stands alone", func() bool { return len(a.Catalog.Servers()) == 1 && !a.Catalog.Clustered() })
}

func TestSurvivorsJoinARestoredClusterWhateverItsHistory(t *testing.T) {
	a := mustStart(t, t.TempDir(), "a", "")
	backup, err := a.Catalog.Export()
	testenv.Must(t, err)
	token := tokenOf(t, a, time.Hour)
	b := mustStart(t, t.TempDir(), "b", token)
	for _, rebuild := range []func() (string, error){
		func() (string, error) { return Recover(b.cfg.Dir, b.cfg.Dir) },
		func() (string, error) { return Recover(b.cfg.Dir, b.cfg.Dir) },
		func() (string, error) { return Restore(b.cfg.Dir, b.cfg.Dir, "", backup) },
		func() (string, error) {
			// The one that joins was recovered too, and later.
			_, err := Recover(b.cfg.Dir, b.cfg.Dir)
			name, laterErr := Recover(a.cfg.Dir, a.cfg.Dir)
			return name, errors.Join(err, laterErr)
		},
	} {
		a.Close()
		b.Close()
		_, err := rebuild()
		testenv.Must(t, err)
		// Its settings still have the token that it first joined with.
		b = mustStart(t, b.cfg.Dir, "b", token)
		fresh := tokenOf(t, b, time.Hour)
		_, err = start(t, a.cfg.Dir, "misspelt", fresh)
		testenv.Fails(t, err, warren.ErrInvalid, "--name a")
		a = mustStart(t, a.cfg.Dir, "a", fresh)
		testenv.Equal(t, "what it may be behind, and is kept from", []bool{a.RestoredFromBackup(), b.Catalog.Member("a").PendingRejoin()}, []bool{true, true})
		testenv.Must(t, a.MarkReconciled())
		testenv.Eventually(t, "it counts again", func() bool { return !b.Catalog.Member("a").PendingRejoin() })
	}
}

func TestVotesGoToFiveAndFollowTheNodesThatAreThere(t *testing.T) {
	nodes := []*Cluster{mustStart(t, t.TempDir(), "n0", "")}
	voters := func() (names []string) {
		for name, votes := range nodes[len(nodes)-1].Catalog.Servers() {
			if votes {
				names = append(names, name)
			}
		}
		return names
	}
	for i, want := range []int{1, 3, 3, 5, 5} {
		nodes = append(nodes, mustStart(t, t.TempDir(), fmt.Sprint("n", i+1), tokenOf(t, nodes[i], time.Hour)))
		testenv.Eventually(t, fmt.Sprint(want, " nodes vote"), func() bool { return len(voters()) == want })
	}
	last := nodes[5]
	nodes[0].Close()
	testenv.Eventually(t, "the first has lost its vote to the sixth", func() bool {
		return last.Catalog.Member("n0").Lost && len(voters()) == 5 && !slices.Contains(voters(), "n0")
	})
	testenv.Equal(t, "a lost node has a lease", nodes[0].Leased(), false)
	testenv.Eventually(t, "another has", last.Leased)
	remove(t, last, "n0", false)
	remove(t, nodes[1], "n1", false)
	testenv.Eventually(t, "four are left, of which three vote", func() bool { return len(voters()) == 3 && errors.Is(nodes[1].Err(), peer.ErrRemoved) })
	mustStart(t, t.TempDir(), "n0", tokenOf(t, last, time.Hour))
}

func TestJoinTokensAreBoundedUntilTheyExpire(t *testing.T) {
	a := mustStart(t, t.TempDir(), "a", "")
	fill := func(life time.Duration) error {
		_, err := a.Catalog.UpdateCluster(t.Context(), func(record *catalog.Cluster) error {
			record.Tokens = slices.Repeat([]catalog.JoinToken{{ExpiresAt: time.Now().Add(life)}}, maxTokens)
			return nil
		})
		testenv.Must(t, err)
		_, err = a.Token(t.Context(), time.Hour)
		return err
	}
	testenv.Fails(t, fill(time.Hour), warren.ErrConflict, "10000 join tokens")
	testenv.Must(t, fill(-time.Hour))
}
