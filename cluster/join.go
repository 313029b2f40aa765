package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/internal/durable"
)

const (
	tokenFamily = "wrn_join"
	tokenPrefix = tokenFamily + "1_"
	// maxTokens bounds those that are good at once, which are all in one record.
	maxTokens = 10_000
	// MaxTokenLife bounds how long a token lets nodes in.
	MaxTokenLife = 7 * 24 * time.Hour
	// joinWait is how long a node goes on trying while the cluster can't answer.
	joinWait = 30 * time.Second
	// tokenAddresses is how many nodes a token names.
	tokenAddresses = 3
)

// token is what a join token holds. Its version is in its prefix.
type token struct {
	Addresses  []string `json:"a"`
	Pin        string   `json:"p"`
	Cluster    string   `json:"c"`
	Generation int      `json:"g"`
	Secret     string   `json:"s"`
}

var otherVersion = regexp.MustCompile(`^` + tokenFamily + `\d+_`)

func parseToken(text string) (t token, err error) {
	encoded, ok := strings.CutPrefix(strings.TrimSpace(text), tokenPrefix)
	if !ok && otherVersion.MatchString(encoded) {
		return t, warren.Invalidf("join", "the --join token is from a newer release than this node's; upgrade this node first")
	}
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	if !ok || err != nil || json.Unmarshal(data, &t) != nil || len(t.Addresses) == 0 {
		return t, warren.Invalidf("join", "--join takes a whole token, as `warren cluster token` prints it")
	}
	return t, nil
}

func hashOf(secret string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(secret))) }

// Token makes a join token. A lone node opens its port for it.
func (c *Cluster) Token(ctx context.Context, life time.Duration) (warren.JoinToken, error) {
	if err := c.found(ctx, nil); err != nil {
		return warren.JoinToken{}, err
	}
	ca := c.network.Identity().Authority
	t := token{Addresses: []string{c.ownHints().Address}, Pin: ca.Pin(), Cluster: ca.Cluster, Generation: ca.Generation, Secret: rand.Text()}
	for _, n := range c.Candidates() {
		if n.Up() && n.Name != c.Catalog.Self() && len(t.Addresses) < tokenAddresses {
			t.Addresses = append(t.Addresses, n.Address)
		}
	}
	stored := catalog.JoinToken{Hash: hashOf(t.Secret), ExpiresAt: time.Now().UTC().Add(life)}
	_, err := c.Catalog.UpdateCluster(ctx, func(record *catalog.Cluster) error {
		record.Tokens = append(slices.DeleteFunc(record.Tokens, func(t catalog.JoinToken) bool { return time.Now().After(t.ExpiresAt) }), stored)
		if len(record.Tokens) > maxTokens {
			return warren.Errorf(warren.ErrConflict,
				"the cluster already has %d join tokens that are good; one admits any number of nodes, so use one of those", maxTokens)
		}
		return nil
	})
	data, _ := json.Marshal(t)
	return warren.JoinToken{Token: tokenPrefix + base64.RawURLEncoding.EncodeToString(data), ExpiresAt: stored.ExpiresAt}, err
}

type application struct {
	Secret  string `json:"secret"`
	Name    string `json:"name"`
	Key     string `json:"key"`
	Address string `json:"address"`
	// Reads is the newest version of the catalog that it reads, and Writes the oldest that it writes.
	Reads  int `json:"reads,omitempty"`
	Writes int `json:"writes,omitempty"`
}

type admission struct {
	Authority peer.Authority `json:"authority"`
	Roster    peer.Roster    `json:"roster"`
	SealKey   []byte         `json:"seal_key"`
}

// admit answers a node that asks to join. It can be asked again by the same key.
func (c *Cluster) admit(ctx context.Context, a application) (out admission, err error) {
	if err := c.Catalog.Sync(ctx); err != nil {
		return out, err
	}
	admits := func(t catalog.JoinToken) bool { return t.Hash == hashOf(a.Secret) && time.Now().Before(t.ExpiresAt) }
	if !slices.ContainsFunc(c.Catalog.Cluster().Tokens, admits) {
		return out, warren.Errorf(warren.ErrUnauthenticated,
			"the join token has expired, or was revoked with a node or an admin key; make another with `warren cluster token`")
	}
	if err := c.checkApplicant(a); err != nil {
		return out, err
	}
	if out.SealKey, err = os.ReadFile(c.cfg.SealKey); err != nil {
		return out, err
	}
	_, err = c.Catalog.UpdateNode(ctx, a.Name, func(n *catalog.Node) error {
		_, listed := c.Catalog.Servers()[a.Name]
		switch {
		case n.Removed && n.Key == a.Key:
			return warren.Errorf(warren.ErrForbidden, "%w", peer.ErrRemoved)
		case n.Removed && (listed || !n.Lost && c.Catalog.Load(a.Name).Sandboxes > 0):
			return warren.Errorf(warren.ErrUnavailable, "the earlier node %s is still being removed", a.Name)
		case n.Removed:
			*n = catalog.Node{Name: a.Name, Revision: n.Revision}
		case n.Key != "" && n.Key != a.Key:
			return warren.Errorf(warren.ErrConflict,
				"the cluster already has a node %s; choose another --name, or first remove that one with `warren node remove`", a.Name)
		}
		if n.Key == "" {
			n.Lost = false
		}
		n.Key, n.Address = a.Key, a.Address
		return checkName(a.Name)
	})
	if err != nil {
		return admission{}, err
	}
	out.Authority, out.Roster = c.network.Identity().Authority, c.rosterNow()
	c.learn(out.Roster)
	return out, nil
}

// join returns the node's identity in the token's cluster.
func (c *Cluster) join(ctx context.Context, id peer.Identity) (_ peer.Identity, err error) {
	t, err := parseToken(c.cfg.Join)
	if err != nil {
		return id, err
	}
	_, noCatalog := os.Stat(c.in(CatalogDir))
	member, belongs := id.Joined() && id.Authority.Pin() == t.Pin, id.Authority.Cluster != ""
	switch {
	case belongs && id.Authority.Cluster != t.Cluster, !belongs && noCatalog == nil:
		return id, warren.Errorf(warren.ErrConflict,
			"%s holds another cluster's data, or that of a node that stood alone, and joining would lose it; "+
				"start without --join, or with an empty --data-dir", c.cfg.Dir)
	case !member && t.Generation < id.Since:
		c.cfg.Log.Info("the --join token is from before the catalog was restored, and is ignored")
		return id, nil
	case id.Version == 0 || !belongs && c.cfg.Name != "" && c.cfg.Name != id.Name:
		host, _ := os.Hostname()
		name := cmp.Or(c.cfg.Name, host)
		if err := checkName(name); err != nil {
			return id, err
		}
		// The key is stored first, so that a join that is cut short can be repeated.
		id = peer.NewIdentity(name)
		if err := id.Save(c.in(peerDir)); err != nil {
			return id, err
		}
	}
	patience := joinWait
	if member {
		patience = 0
	}
	in, err := requestJoin(ctx, c.cfg.System.Dial, t, application{
		Secret: t.Secret, Name: id.Name, Key: id.Key(), Address: c.address, Reads: catalog.FormatVersion, Writes: catalog.OldestWritten,
	}, patience)
	switch {
	case member && err != nil:
		// The token is only left over in its settings.
		return id, nil
	case err != nil:
		return id, fmt.Errorf("join the cluster: %w", err)
	case member:
		return id, in.Roster.Save(c.in(peerDir))
	}
	if err := archiveCatalog(c.cfg.Dir); err != nil {
		return id, err
	}
	if err := durable.WriteFile(c.cfg.SealKey, in.SealKey, 0o600); err != nil {
		return id, err
	}
	if err := in.Roster.Save(c.in(peerDir)); err != nil {
		return id, err
	}
	id = id.Leave()
	id.Authority = in.Authority
	c.cfg.Log.Info("joined the cluster", "nodes", len(in.Roster.Members))
	return id, id.Save(c.in(peerDir))
}

// requestJoin asks the token's nodes in turn, until one gives a verdict or patience runs out.
func requestJoin(ctx context.Context, dial peer.DialFunc, t token, a application, patience time.Duration) (in admission, err error) {
	for deadline := time.Now().Add(patience); ; time.Sleep(500 * time.Millisecond) {
		mismatched := 0
		for _, address := range t.Addresses {
			bounded, cancel := context.WithTimeout(ctx, max(patience, time.Second))
			in, err = peer.Call[admission](bounded, peer.JoinTransport(t.Pin, dial), address, "join/1", a)
			cancel()
			if !errors.Is(err, warren.ErrUnavailable) && !errors.Is(err, peer.ErrNoAnswer) {
				return in, err
			} else if _, ok := errors.AsType[peer.Mismatch](err); ok {
				mismatched++
			}
		}
		if mismatched == len(t.Addresses) || time.Now().After(deadline) || ctx.Err() != nil {
			return in, err
		}
	}
}
