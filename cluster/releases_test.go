package cluster

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// startLogging starts a cluster's first node, and returns what reads its log.
func startLogging(t *testing.T) (c *Cluster, log func() string) {
	dir := t.TempDir()
	f, err := os.Create(filepath.Join(dir, "log"))
	testenv.Must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	cfg := Config{Dir: dir, SealKey: f.Name(), Name: "a", Listen: "127.0.0.1:0", Log: slog.New(slog.NewTextHandler(f, nil))}
	c, err = Open(t.Context(), cfg)
	testenv.Must(t, err)
	t.Cleanup(c.Close)
	testenv.Must(t, c.Await(t.Context()))
	c.Advance(membership.Ready)
	return c, func() string { data, _ := os.ReadFile(f.Name()); return string(data) }
}

// laterRelease returns the address of a node that speaks only later versions of the protocols.
func laterRelease(t *testing.T) string {
	server := httptest.NewUnstartedServer(nil)
	server.TLS = &tls.Config{NextProtos: []string{"warren-join/2", "warren-gossip/2"}}
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestAJoinAcrossReleasesSaysWhichToUpgradeAndLeavesNoRecord(t *testing.T) {
	a := mustStart(t, t.TempDir(), "a", "")
	text := tokenOf(t, a, time.Hour)
	good, err := parseToken(text)
	testenv.Must(t, err)
	apply := func(to token, reads, writes int) error {
		_, err := requestJoin(t.Context(), new(net.Dialer).DialContext, to, application{Secret: good.Secret, Name: "b", Key: "k", Reads: reads, Writes: writes}, time.Hour)
		return err
	}
	testenv.Fails(t, apply(good, catalog.OldestWritten, 6), warren.ErrConflict, "too old", "upgrade this node")
	testenv.Fails(t, apply(good, catalog.FormatVersion+1, catalog.FormatVersion+1), warren.ErrConflict, "too new", "upgrade the cluster")
	testenv.Fails(t, apply(token{Addresses: []string{laterRelease(t)}}, 0, 0), nil, "doesn't speak warren-join/1", "upgrade the older")
	_, err = start(t, t.TempDir(), "b", strings.Replace(text, "join1", "join2", 1))
	testenv.Fails(t, err, warren.ErrInvalid, "newer release")
	testenv.Equal(t, "nodes", len(a.Catalog.Members()), 1)

	// The next release.
	testenv.Must(t, apply(good, catalog.FormatVersion+1, catalog.FormatVersion))
}

func TestANodeThatSpeaksOtherProtocolsIsNamedInTheLogAndTheList(t *testing.T) {
	a, log := startLogging(t)
	address := laterRelease(t)
	_, err := a.Catalog.UpdateNode(t.Context(), "b", func(n *catalog.Node) error { n.Key, n.Address = "k", address; return nil })
	testenv.Must(t, err)
	testenv.Eventually(t, "it is logged", func() bool { return strings.Contains(log(), `can't talk to" node=b`) })
	what, unfit := a.Skew(a.Candidate("b"))
	testenv.Contains(t, fmt.Sprint(what, unfit), "doesn't speak warren-", "too old or too new", "true")
	_, err = peer.Call[struct{}](t.Context(), a.Calls, "b", callRoster, struct{}{})
	testenv.Fails(t, err, warren.ErrUnavailable, "node b can't be reached: it doesn't speak warren-calls/1")
}

func TestANodeThatCannotReadACommandSaysSoAndIsPassedOver(t *testing.T) {
	a, log := startLogging(t)
	b := mustStart(t, t.TempDir(), "b", tokenOf(t, a, time.Hour))
	_, err := peer.Call[struct{}](t.Context(), a.Calls, "b", "roster/2", struct{}{})
	testenv.Fails(t, err, warren.ErrUnavailable, `node b`, `a release that has no call "roster/2"`)

	commit := func(by string) catalog.Answer {
		var r catalog.Request
		term, _ := a.Catalog.Leading()
		testenv.Must(t, json.Unmarshal(fmt.Appendf(nil, `{"kind":"commit","proposal":{"id":"p","term":%d,"by":%q},"command":{"version":99}}`, term, by), &r))
		return a.Catalog.Answer(t.Context(), r)
	}
	testenv.Contains(t, commit("b").TooNew, "format version 99")
	testenv.Must(t, b.Sync(t.Context()))

	// The leader doesn't check its own, so this stands for a leader of a later release.
	commit("a")
	for _, c := range []*Cluster{a, b} {
		testenv.Eventually(t, "it has stopped", func() bool { return c.Catalog.Unreadable() != nil })
		testenv.Fails(t, c.Sync(t.Context()), warren.ErrUnavailable, "node "+c.Catalog.Self()+" can't follow the catalog", "format version 99")
		testenv.Fails(t, c.Cordon(t.Context(), "a", true, false), warren.ErrUnavailable, "format version 99")
	}
	testenv.Eventually(t, "it is logged", func() bool { return strings.Contains(log(), "too old for its cluster") })
	testenv.Eventually(t, "the other hears of it", func() bool { return b.Candidate("a").Hints.Stage == membership.Outdated })
	what, unfit := b.Skew(b.Candidate("a"))
	testenv.Equal(t, "the node", fmt.Sprint(what, "; ", unfit, b.Candidate("a").Up()), "its release is too old to read the catalog; upgrade it; true false")
}

func TestNodesOfNeighbouringReleasesAreFitAndToldApart(t *testing.T) {
	for format, says := range map[int]string{
		catalog.OldestWritten:     "its release is older than node a's",
		catalog.FormatVersion:     "",
		catalog.FormatVersion + 1: "its release is newer than node a's",
	} {
		what, unfit := formatSkew(placement.Candidate{Answers: true, Hints: membership.Hints{Format: format}}, "a", catalog.OldestWritten)
		if unfit || !strings.HasPrefix(what, says) || says == "" && what != "" {
			t.Errorf("a node that reads version %d: got %q and %t, want %q", format, what, unfit, says)
		}
	}
}
