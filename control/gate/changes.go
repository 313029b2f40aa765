package gate

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// changed hears of every commit, whoever made it and why.
func (g *Gate) changed(change catalog.Change) {
	record := change.After
	if record == nil {
		record = change.Before
	}
	switch record.(type) {
	case catalog.Sandbox:
		g.sandboxChanged(sides[catalog.Sandbox](change))
	case catalog.Snapshot:
		g.snapshotChanged(sides[catalog.Snapshot](change))
	case catalog.Approval:
		g.approvalChanged(sides[catalog.Approval](change))
	}
}

// sides gives a zero record for the side that has none.
func sides[T any](change catalog.Change) (before, after T) {
	before, _ = change.Before.(T)
	after, _ = change.After.(T)
	return before, after
}

func networkChanged(before, after catalog.Sandbox) bool {
	return !reflect.DeepEqual(before.ProxyConfig, after.ProxyConfig) || !slices.Equal(before.Opaque.Data, after.Opaque.Data)
}

func (g *Gate) sandboxChanged(before, after catalog.Sandbox) {
	sb, created := after, before.ID == ""
	// A record says who last changed its settings, and not who changed its status.
	actor := sb.UpdatedBy
	note := func(what, message string) {
		g.Events.Record(warren.Event{Type: "sandbox." + what, User: sb.CreatedBy, Actor: actor, SandboxID: sb.ID, SandboxName: sb.Name, SnapshotID: sb.SnapshotID, Message: message})
	}
	if after.ID == "" {
		sb = before
		note("deleted", "")
		return
	}
	if m := g.guest(sb.ID); m != nil {
		m.refresh()
	}
	rewired := networkChanged(before, after)
	switch {
	case created && sb.ForkedFrom != "":
		note("created", "a fork of "+sb.ForkedFrom)
	case created:
		note("created", "")
	case before.SnapshotID != sb.SnapshotID || before.Replicas > sb.Replicas:
		note("restored", "")
	case !slices.Equal(before.SharedWith, sb.SharedWith):
		note("shared", "shared with "+cmp.Or(strings.Join(sb.SharedWith, ", "), "nobody"))
	case !reflect.DeepEqual(settings(before), settings(after)):
		note("updated", "")
	}
	if rewired {
		note("network_changed", summary(sb.ProxyConfig))
	}
	if actor = ""; before.Status != sb.Status {
		note(string(sb.Status), sb.StatusMessage)
	}
	if sb.Paused && !before.Paused {
		note("paused", "")
	}
	if rewired || before.SnapshotID != sb.SnapshotID {
		if warning := g.RuleOfTwo(sb).Warning; warning != "" {
			note("warning", warning)
			g.cfg.Log.Warn("the rule of two is broken", "sandbox", sb.ID, "user", sb.CreatedBy)
		}
	}
}

func settings(sb catalog.Sandbox) []any {
	return []any{sb.Name, sb.Shape, sb.CPUMillicores, sb.IdleTTLSeconds, sb.DeleteAfterStopSeconds, sb.PreserveMemoryOnStop, warren.RunConfig{}.With(sb.RunConfig)}
}

// summary leaves out every value.
func summary(config *warren.ProxyConfig) string {
	c := cmp.Or(config, &warren.ProxyConfig{})
	var rules []string
	for _, r := range c.Rules {
		rules = append(rules, r.Name)
	}
	return fmt.Sprintf("allow %.2000s, deny %.2000s, rules %.2000s, callbacks %d, sensitive %t, approvals %t",
		fmt.Sprint(c.AccessControl.AllowList), fmt.Sprint(c.AccessControl.DenyList), fmt.Sprint(rules), len(c.Callbacks), c.Sensitive, c.Approvals)
}

func (g *Gate) snapshotChanged(before, after catalog.Snapshot) {
	s, what := after, string(after.Status)
	if after.ID == "" {
		s, what = before, "deleted"
	}
	if before.Status != after.Status {
		source, _ := g.cfg.Catalog.Sandbox(s.SourceSandboxID)
		g.Events.Record(warren.Event{Type: "snapshot." + what, User: s.CreatedBy, SnapshotID: s.ID, SandboxID: s.SourceSandboxID, SandboxName: source.Name, Message: s.Name})
	}
}

func (g *Gate) approvalChanged(before, after catalog.Approval) {
	a := after.Approval
	if after.ID == "" {
		a = before.Approval
	}
	g.Desk.Changed(a.SandboxID)
	if m := g.guest(a.SandboxID); m != nil && (before.Scope == warren.Always || after.Scope == warren.Always) {
		g.background(m.link.Review)
	}
	e := warren.Event{User: a.User, SandboxID: a.SandboxID, SandboxName: a.SandboxName, ApprovalID: a.ID, Host: a.Host, Port: a.Port, Method: a.Method}
	switch {
	case after.ID == "":
		return
	case before.ID == "":
		e.Type = "approval.requested"
		g.announce(a)
	case a.Used && a.DecidedAt.Equal(before.DecidedAt):
		e.Type = "approval.used"
	default:
		e.Type, e.Actor, e.Message = "approval."+string(a.Status), a.DecidedBy, string(a.Scope)
	}
	g.Events.Record(e)
}
