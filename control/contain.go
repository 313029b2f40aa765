package control

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/sandbox"
)

// containableSandbox is [Control.ownSandbox] that also allows an admin, and tells the owner so in an event of that type.
func (c *Control) containableSandbox(caller Caller, ref, event string) (sandbox.Record, error) {
	if !caller.admin() {
		return c.ownSandbox(caller, ref)
	}
	sb, err := c.findSandbox(caller, ref)
	if err == nil && sb.CreatedBy != caller.User {
		c.record(caller, warren.Event{Type: event, User: sb.CreatedBy, SandboxID: sb.ID, SandboxName: sb.Name})
	}
	return sb, err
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

// containNetwork is the one update that an admin may make to another user's sandbox. It keeps the rules, which the admin can't see.
func (c *Control) containNetwork(ctx context.Context, caller Caller, sb sandbox.Record, s Settings) error {
	if !onlyCutsNetwork(s, nil) {
		return warren.Errorf(warren.ErrForbidden,
			`sandbox %s is private to %s; an admin can stop, pause or delete it, revoke its URLs, and set its deny_list to ["*"]`, sb.ID, sb.CreatedBy)
	}
	if c.lacksQuorum(ctx) {
		return c.giveOrder(caller, sb, sandbox.OrderCutNetwork)
	}
	if err := c.commitOrders(ctx, sb.ID); err != nil {
		return err
	}
	_, err := c.catalog.ApplyToSandbox(ctx, sb.ID, sandbox.CutNetwork{By: caller.User})
	return err
}

func (c *Control) lacksQuorum(ctx context.Context) bool {
	return errors.Is(c.catalog.Sync(ctx), catalog.ErrNoQuorum)
}

// giveOrder is how a node without a quorum stops one of its sandboxes, or cuts its network.
func (c *Control) giveOrder(caller Caller, sb sandbox.Record, order sandbox.Order) error {
	if err := c.node.GiveOrder(sb.ID, order); err != nil {
		return err
	}
	what := "stopped"
	if order == sandbox.OrderCutNetwork {
		what = "cut off from the network"
	}
	c.record(caller, warren.Event{
		Type: "sandbox.warning", User: sb.CreatedBy, SandboxID: sb.ID, SandboxName: sb.Name, Message: "it was " + what + " while its node had no quorum",
	})
	return nil
}

// commitOrders keeps an earlier order from undoing a later change. Only a node in a cluster has any.
func (c *Control) commitOrders(ctx context.Context, id string) error {
	if !c.catalog.Clustered() {
		return nil
	}
	return c.node.CommitOrders(ctx, id)
}

// withOrders shows a sandbox as it is on this node, where that is ahead of the catalog.
func (c *Control) withOrders(sb sandbox.Record) sandbox.Record {
	if sb.Node == c.catalog.Self() && c.catalog.Clustered() {
		// Orders are never refused.
		sb, _ = sandbox.Apply(sb, c.node.Orders(sb.ID), time.Now().UTC())
	}
	return sb
}
