package cluster

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	sockaddr "github.com/hashicorp/go-sockaddr"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
)

// The calls that the cluster answers itself.
const (
	callCatalog = "catalog/1"
	callRoster  = "roster/1"
	callLease   = "lease/1"
	callRemove  = "remove/1"
)

// indexHeader has the sender's [catalog.Catalog.Index].
const indexHeader = "X-Warren-Index"

var nodeName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

func checkName(name string) error {
	if !nodeName.MatchString(name) {
		return warren.Invalidf("name", "%.80q can't be the name of a node in a cluster: it takes 1 to 63 letters, digits and . _ -", name)
	}
	return nil
}

// listen opens the port, and settles the address that others are to reach it at.
func (c *Cluster) listen() (net.Listener, error) {
	l, err := c.cfg.System.Listen("tcp", cmp.Or(c.cfg.Listen, DefaultListen))
	if err != nil {
		return nil, warren.Errorf(warren.ErrConflict, "--cluster-listen: %w", err)
	}
	bound := l.Addr().(*net.TCPAddr)
	host, port, err := net.SplitHostPort(c.cfg.Advertise)
	if err != nil {
		host, port = strings.Trim(c.cfg.Advertise, "[]"), strconv.Itoa(bound.Port)
	}
	if host == "" && !bound.IP.IsUnspecified() {
		host = bound.IP.String()
	} else if host == "" {
		host, _ = sockaddr.GetPrivateIP()
	}
	if ip := net.ParseIP(host); host == "" || ip.IsUnspecified() {
		_ = l.Close()
		return nil, warren.Errorf(warren.ErrConflict,
			"the node can't tell at which address other nodes reach it; start it with --advertise HOST")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.address = net.JoinHostPort(host, port)
	return l, nil
}

// found makes a lone node the first of a cluster. It opens the port if listener is nil.
func (c *Cluster) found(ctx context.Context, listener net.Listener) (err error) {
	c.starting.Lock()
	defer c.starting.Unlock()
	if c.network.Identity().Joined() {
		return nil
	}
	if err := c.ctx.Err(); err != nil {
		return err
	}
	if err := checkName(c.Catalog.Self()); err != nil {
		return err
	}
	if listener == nil {
		if listener, err = c.listen(); err != nil {
			return err
		}
	}
	id := peer.NewIdentity(c.Catalog.Self())
	id.Since = c.since
	record, err := c.Identify(ctx)
	if err == nil {
		id.Authority, err = peer.NewAuthority(record.ID, record.Generation)
	}
	if err == nil {
		err = c.register(ctx, id)
	}
	if err == nil {
		c.learn(c.rosterNow())
		err = id.Save(c.in(peerDir))
	}
	if err != nil {
		_ = listener.Close()
		return err
	}
	return c.connect(id, listener)
}

// Identify gives the cluster its id, if it has none.
func (c *Cluster) Identify(ctx context.Context) (catalog.Cluster, error) {
	return c.Catalog.UpdateCluster(ctx, func(record *catalog.Cluster) error {
		record.ID = cmp.Or(record.ID, uuid.NewString())
		return nil
	})
}

// register brings the node's record up to date.
func (c *Cluster) register(ctx context.Context, id peer.Identity) error {
	c.mu.Lock()
	address, facts := c.address, c.facts
	c.mu.Unlock()
	if c.Catalog.Version() < catalog.ReleasesSince {
		facts.Older = nil
	}
	_, err := c.Catalog.UpdateNode(ctx, id.Name, func(n *catalog.Node) error {
		n.Key = cmp.Or(n.Key, id.Key())
		n.Address = address
		if facts.VMM != "" {
			n.Facts = facts
		}
		n.Unchecked = n.Unchecked && c.RestoredFromBackup()
		if !c.network.Identity().Joined() {
			n.Key = id.Key()
		}
		return nil
	})
	return err
}

// connect starts all that a member runs.
func (c *Cluster) connect(id peer.Identity, listener net.Listener) error {
	c.mux.Handle("/"+callCatalog, peer.Handler(func(ctx context.Context, r catalog.Request) (catalog.Answer, error) {
		return c.Catalog.Answer(ctx, r), nil
	}))
	c.mux.Handle("/"+callRoster, peer.Handler(func(context.Context, struct{}) (peer.Roster, error) { return c.network.Roster(), nil }))
	c.mux.Handle("/"+callLease, peer.Handler(func(ctx context.Context, _ struct{}) (uint64, error) {
		return c.grant(ctx, peer.Caller(ctx))
	}))
	c.Handle(callRemove, peer.Handler(func(ctx context.Context, name string) (struct{}, error) {
		return struct{}{}, c.removeAsLeader(ctx, name)
	}))
	c.serve(peer.Calls, c.mux)
	c.serve(peer.Joining, http.MaxBytesHandler(http.TimeoutHandler(peer.Handler(c.admit), time.Minute, ""), 4<<10))
	c.network.Start(id, listener)
	if err := c.gossip.Start(); err != nil {
		return err
	}
	if err := c.Catalog.KeepLongerLog(); err != nil {
		return err
	}
	c.Catalog.Watch(func(change catalog.Change) {
		if _, _, ok := catalog.Sides[catalog.Node](change); ok {
			c.changed()
		}
	})
	c.workers.Go(func() { c.repeat(time.Second, c.rosterDue, c.keepRoster) })
	c.workers.Go(c.watchReleases)
	for _, work := range []func(){c.keepLease, c.watchLease, func() { c.repeat(time.Second, c.duties, c.lead) }, c.keepRecord} {
		c.workers.Go(func() {
			select {
			case <-c.awaited:
				work()
			case <-c.ctx.Done():
			}
		})
	}
	c.cfg.Log.Info("listening for other nodes", "address", c.ownHints().Address)
	return nil
}

func (c *Cluster) serve(p peer.Protocol, handler http.Handler) {
	server := peer.Server(handler)
	server.ErrorLog = slog.NewLogLogger(c.cfg.Log.Handler(), slog.LevelDebug)
	if p == peer.Joining {
		server.ReadTimeout = server.ReadHeaderTimeout
	}
	c.workers.Go(func() {
		_ = server.Serve(c.network.Listener(p))
		_ = server.Close()
	})
}

func (c *Cluster) keepRecord() {
	c.repeat(time.Second, nil, func() { _ = c.register(c.ctx, c.network.Identity()) })
}

func (c *Cluster) rosterNow() peer.Roster {
	r := peer.Roster{Members: map[string]peer.Member{}}
	for _, n := range c.Catalog.Members() {
		r.Index = max(r.Index, n.Revision)
		if n.Key != "" {
			r.Members[n.Name] = peer.Member{Key: n.Key, Address: n.Address, Removed: n.Removed}
		}
	}
	return r
}

func (c *Cluster) learn(r peer.Roster) {
	c.saving.Lock()
	defer c.saving.Unlock()
	if !c.network.Learn(r) {
		return
	}
	if err := r.Save(c.in(peerDir)); err != nil {
		c.cfg.Log.Warn("store the list of nodes", "error", err)
	}
}

// keepRoster follows the catalog. With no leader it asks around, since the
// leader may be a node that joined while this one was away.
func (c *Cluster) keepRoster() {
	c.learn(c.rosterNow())
	self := c.Catalog.Self()
	roster := c.network.Roster()
	if m := roster.Members[self]; m.Removed && m.Key == c.network.Identity().Key() {
		c.end(peer.ErrRemoved)
	}
	if leader, _ := c.Catalog.Leader(); leader != "" && c.Leased() {
		return
	}
	for name, m := range roster.Members {
		if name == self || m.Removed {
			continue
		}
		ctx, cancel := context.WithTimeout(c.ctx, 2*time.Second)
		theirs, err := peer.Call[peer.Roster](ctx, c.direct, name, callRoster, struct{}{})
		cancel()
		if errors.Is(err, peer.ErrRemoved) {
			c.end(peer.ErrRemoved)
		}
		c.learn(theirs)
		return
	}
}

// Handle answers a call from other nodes.
func (c *Cluster) Handle(method string, handler http.Handler) {
	c.mux.Handle("/"+method, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := c.KeepUp(r, 4*time.Second); err != nil {
			peer.Refuse(w, err)
			return
		}
		handler.ServeHTTP(w, r)
	}))
}

// KeepUp waits until this node's catalog has all that a request's sender had.
func (c *Cluster) KeepUp(r *http.Request, limit time.Duration) error {
	index, _ := strconv.ParseUint(r.Header.Get(indexHeader), 10, 64)
	r.Header.Del(indexHeader)
	behind := warren.Errorf(warren.ErrUnavailable, "node %s is behind the rest of the cluster", c.Catalog.Self())
	ctx, cancel := context.WithTimeoutCause(r.Context(), limit, behind)
	defer cancel()
	return c.Catalog.WaitForIndex(ctx, index)
}

// indexed is a transport that tells the other node how far this one's catalog has got.
type indexed struct {
	http.RoundTripper
	cluster *Cluster
}

func (t indexed) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set(indexHeader, strconv.FormatUint(t.cluster.Catalog.Index(), 10))
	return t.RoundTripper.RoundTrip(r)
}

// Relay returns the two ends of the way by which nodes hand each other their clients' requests.
func (c *Cluster) Relay() (http.RoundTripper, net.Listener) {
	return indexed{c.network.Transport(peer.Relay), c}, c.network.Listener(peer.Relay)
}
