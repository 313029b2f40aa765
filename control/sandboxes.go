package control

import (
	"context"
	"reflect"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/sandbox"
)

// Sandboxes shows sandboxes, and changes their settings.
type Sandboxes struct {
	catalog *catalog.Catalog
	cluster *cluster.Cluster
	egress  egressRules

	shapes        *shapes
	proxyConfigs  *proxyConfigs
	orders        *orders
	sandboxFinder *sandboxFinder
	views         *sandboxViews
}

// Get returns the sandbox that [sandboxFinder.find] finds.
func (ss *Sandboxes) Get(caller Caller, ref string) (warren.Sandbox, error) {
	sb, err := ss.sandboxFinder.find(caller, ref)
	if err != nil {
		return warren.Sandbox{}, err
	}
	return ss.views.seenBy(caller, sb), nil
}

// getOwn is [Sandboxes.Get] for what only the creator may do.
func (ss *Sandboxes) getOwn(caller Caller, ref string) (warren.Sandbox, error) {
	sb, err := ss.sandboxFinder.findOwn(caller, ref)
	if err != nil {
		return warren.Sandbox{}, err
	}
	return ss.views.show(sb), nil
}

// List lists the caller's sandboxes, or everyone's.
func (ss *Sandboxes) List(caller Caller, allUsers bool) (list []warren.Sandbox, err error) {
	if err := checkAllUsers(caller, allUsers); err != nil {
		return nil, err
	}
	for _, sb := range ss.catalog.Sandboxes() {
		if allUsers || sb.CreatedBy == caller.User {
			list = append(list, ss.views.seenBy(caller, ss.orders.applyTo(sb)))
		}
	}
	return list, nil
}

// Update changes a sandbox's settings. A new shape waits for its next boot.
func (ss *Sandboxes) Update(ctx context.Context, caller Caller, ref string, s Settings) (warren.Sandbox, error) {
	find := ss.sandboxFinder.findOwn
	if caller.admin() {
		find = ss.sandboxFinder.find
	}
	sb, err := find(caller, ref)
	switch {
	case err != nil:
	case sb.CreatedBy != caller.User:
		err = ss.cutNetworkAsAdmin(ctx, caller, sb, s)
	case !ss.orders.lacksQuorum(ctx):
		return ss.updateOwn(ctx, caller, sb, s)
	case onlyCutsNetwork(s, sb.ProxyConfig):
		err = ss.orders.give(caller, sb, sandbox.OrderCutNetwork)
	default:
		err = catalog.ErrNoQuorum
	}
	if err != nil {
		return warren.Sandbox{}, err
	}
	return ss.Get(caller, sb.ID)
}

func (ss *Sandboxes) updateOwn(ctx context.Context, caller Caller, sb sandbox.Record, s Settings) (warren.Sandbox, error) {
	if err := ss.orders.commit(ctx, sb.ID); err != nil {
		return warren.Sandbox{}, err
	}
	// Cutting a sandbox off can't wait for disk space.
	if err := ss.catalog.Room(); err != nil && s.ProxyConfig == nil {
		return warren.Sandbox{}, err
	}
	updated, err := ss.catalog.ChangeSandbox(ctx, sb.ID, func(sb sandbox.Record) (sandbox.Event, error) {
		err := ss.edit(caller, &sb, s)
		return sandbox.Update{Spec: sb.Spec, By: caller.User}, err
	})
	if err != nil {
		return warren.Sandbox{}, err
	}
	return ss.views.show(updated), nil
}

// edit lays the settings of an update over a sandbox's, and checks the result.
func (ss *Sandboxes) edit(caller Caller, sb *sandbox.Record, s Settings) error {
	if err := s.apply(&sb.Spec, ss.shapes); err != nil {
		return err
	}
	if owner := ss.cluster.Candidate(sb.Node); s.NodeLabels != nil && !placement.HasLabels(owner.Node, sb.NodeLabels) {
		return warren.Invalidf("node_labels",
			"node %s, which owns the sandbox, doesn't have those labels; first move it to one that does", sb.Node)
	}
	if s.ProxyConfig == nil {
		return nil
	}
	if caller.NoApprove && ss.egress.UsesApprovals(*sb) {
		return warren.Errorf(warren.ErrForbidden,
			"sandbox %q uses approvals, so only a key that can approve may change its proxy_config", sb.Name)
	}
	if err := ss.proxyConfigs.set(caller, sb, s.ProxyConfig); err != nil {
		return err
	}
	return ss.egress.CheckRuleOfTwo(*sb)
}

// AwaitReplicas returns a sandbox once it is replicated or runs, or as it is when ctx ends.
func (ss *Sandboxes) AwaitReplicas(ctx context.Context, caller Caller, id string) (warren.Sandbox, error) {
	_, _ = ss.catalog.AwaitSandbox(ctx, id, func(sb sandbox.Record) bool {
		shown := ss.views.show(sb)
		return shown.Replicated || shown.Status == warren.SandboxReady
	})
	return ss.Get(caller, id)
}

// RuleOfTwo says which of the three a sandbox has, or nil if it is gone.
func (ss *Sandboxes) RuleOfTwo(id string) *warren.RuleOfTwo {
	sb, err := ss.catalog.Sandbox(id)
	if err != nil {
		return nil
	}
	return new(ss.egress.RuleOfTwo(sb))
}

// cutNetworkAsAdmin is the one update that an admin may make to another user's sandbox. It keeps the rules, which the admin can't see.
func (ss *Sandboxes) cutNetworkAsAdmin(ctx context.Context, caller Caller, sb sandbox.Record, s Settings) error {
	if !onlyCutsNetwork(s, nil) {
		return warren.Errorf(warren.ErrForbidden,
			`sandbox %s is private to %s; an admin can stop, pause or delete it, revoke its URLs, and set its deny_list to ["*"]`,
			sb.ID, sb.CreatedBy)
	}
	if ss.orders.lacksQuorum(ctx) {
		return ss.orders.give(caller, sb, sandbox.OrderCutNetwork)
	}
	if err := ss.orders.commit(ctx, sb.ID); err != nil {
		return err
	}
	_, err := ss.catalog.ApplyToSandbox(ctx, sb.ID, sandbox.CutNetwork{By: caller.User})
	return err
}

// onlyCutsNetwork reports whether an update has lists that allow nothing, and asks for no other change to a config.
func onlyCutsNetwork(s Settings, now *warren.ProxyConfig) bool {
	if s.ProxyConfig == nil || !reflect.DeepEqual(s, Settings{ProxyConfig: s.ProxyConfig}) {
		return false
	}
	lists, rest := s.ProxyConfig.AccessControl, *s.ProxyConfig
	deniesAll := lists.AllowList == nil && slices.Contains(lists.DenyList, "*")
	allowsNone := lists.AllowList != nil && len(lists.AllowList) == 0 && !rest.Approvals
	if !deniesAll && !allowsNone {
		return false
	}
	rest.AccessControl = warren.AccessControl{}
	if reflect.DeepEqual(rest, warren.ProxyConfig{}) {
		return true
	}
	if now == nil {
		return false
	}
	rest.AccessControl = now.AccessControl
	return reflect.DeepEqual(rest, *now)
}
