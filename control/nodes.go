package control

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/control/vault"
)

const defaultTokenLife = time.Hour

var errNodesAreAdmins = warren.Errorf(warren.ErrForbidden, "only an admin can manage the cluster")

// Nodes shows the cluster's nodes, and lets an admin add, drain and remove them.
type Nodes struct {
	catalog *catalog.Catalog
	cluster *cluster.Cluster
	vault   *vault.Vault

	auditor         *auditor
	readiness       *Readiness
	defaultSnapshot *defaultSnapshot
}

// List describes the cluster's nodes, as this one sees them.
func (ns *Nodes) List(caller Caller) (list []warren.Node) {
	voters := ns.catalog.Servers()
	for _, n := range ns.cluster.Candidates() {
		if !n.Removed {
			list = append(list, ns.show(caller, n, voters))
		}
	}
	slices.SortFunc(list, func(a, b warren.Node) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

// Get describes one.
func (ns *Nodes) Get(caller Caller, name string) (warren.Node, error) {
	n := ns.cluster.Candidate(name)
	if n.Name == "" || n.Removed {
		return warren.Node{}, warren.Errorf(warren.ErrNotFound, "there is no node %.140q; `warren node ls` lists them", name)
	}
	return ns.show(caller, n, ns.catalog.Servers()), nil
}

func (ns *Nodes) show(caller Caller, n placement.Candidate, voters map[string]bool) warren.Node {
	leader, _ := ns.catalog.Leader()
	shown := warren.Node{
		Name:     n.Name,
		Status:   warren.NodeReady,
		Address:  cmp.Or(n.Hints.Address, n.Address),
		Labels:   warren.NewNodeLabels(n.Labels),
		Version:  n.Version,
		Cordoned: n.Cordoned, Sandboxes: int(n.Load.Sandboxes), Leader: n.Name == leader, Voter: voters[n.Name],
		VMM: n.VMM, VMMVersion: n.VMMVersion, VCPUs: n.Host.VCPUs, MemBytes: n.Host.MemBytes, Capacity: n.Hints.Capacity,
	}
	shown.Capacity.MaxVCPUs, shown.Capacity.MaxMemBytes = int64(n.Most.VCPUs), n.Most.MemBytes
	if !caller.admin() {
		// It speaks of other users' sandboxes.
		n.Stuck = ""
	}
	own := n.Name == ns.catalog.Self()
	switch {
	case n.PendingRejoin() && n.Key == "" && !own:
		shown.Status = warren.NodeLost
		shown.StatusMessage = "it has not joined since the catalog was restored; start it with a new --join token, or remove it"
	case n.Lost:
		shown.Status = warren.NodeLost
	case !n.Answers:
		shown.Status = warren.NodeUnreachable
	case n.Draining:
		shown.Status = warren.NodeDrained
		if burden := ns.cluster.Burden(n.Name); burden != "" {
			shown.Status, shown.StatusMessage = warren.NodeDraining, cmp.Or(n.Stuck, burden)
		}
	case n.Cordoned:
		shown.Status = warren.NodeCordoned
	case own && ns.readiness.Check() != nil:
		shown.Status, shown.StatusMessage = warren.NodeNotReady, ns.readiness.Check().Error()
	case !own && n.Hints.Stage != membership.Ready:
		shown.Status, shown.StatusMessage = warren.NodeNotReady, "it is starting, or building its default template"
	}
	if skew, unfit := ns.cluster.Skew(n); unfit || shown.StatusMessage == "" {
		shown.StatusMessage = skew
	}
	return shown
}

// Cordon is [cluster.Cluster.Cordon] for an admin.
func (ns *Nodes) Cordon(ctx context.Context, caller Caller, name string, cordoned, draining bool) (warren.Node, error) {
	if !caller.admin() {
		return warren.Node{}, errNodesAreAdmins
	} else if err := ns.cluster.Cordon(ctx, name, cordoned, draining); err != nil {
		return warren.Node{}, err
	}
	return ns.Get(caller, name)
}

// Remove is [cluster.Cluster.Remove] for an admin.
func (ns *Nodes) Remove(ctx context.Context, caller Caller, name string, force bool) error {
	if !caller.admin() {
		return errNodesAreAdmins
	}
	return ns.cluster.Remove(ctx, name, force)
}

// JoinToken makes a token that lasts that many seconds, or with zero an hour.
func (ns *Nodes) JoinToken(ctx context.Context, caller Caller, seconds int64) (warren.JoinToken, error) {
	most := int64(cluster.MaxTokenLife / time.Second)
	switch {
	case !caller.admin():
		return warren.JoinToken{}, errNodesAreAdmins
	case caller.NoApprove:
		return warren.JoinToken{}, warren.Errorf(warren.ErrForbidden, "a node can approve anything, so a key that can't may not add one")
	case seconds < 0 || seconds > most:
		return warren.JoinToken{}, warren.Invalidf("expires_in_seconds", "a join token can last from 1 to %d seconds", most)
	}
	token, err := ns.cluster.Token(ctx, cmp.Or(time.Duration(seconds)*time.Second, defaultTokenLife))
	if err == nil {
		err = ns.makeSharedKeys(ctx)
	}
	if err != nil {
		return warren.JoinToken{}, err
	}
	ns.defaultSnapshot.repeatOffer(ctx)
	ns.auditor.record(caller, warren.Event{
		Type:    "node.token_created",
		User:    systemUser,
		Message: "good until " + token.ExpiresAt.Format(time.RFC3339),
	})
	return token, nil
}

// makeSharedKeys makes those that are otherwise made at their first use, when two nodes could each make one.
func (ns *Nodes) makeSharedKeys(ctx context.Context) error {
	_, authorityErr := ns.vault.Authority()
	_, signerErr := ns.vault.PublicKeys()
	_, _, err := ns.vault.SystemKey(ctx, tokenPurpose, vault.RandomKey)
	return cmp.Or(authorityErr, signerErr, err)
}
