package gate

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// changed hears of every commit. Only the node that asked for one records it, so the cluster does so once.
func (g *Gate) changed(change catalog.Change) {
	ours := change.By == g.cfg.Catalog.Node()
	if before, after, ok := catalog.Sides[catalog.Sandbox](change); ok {
		if m := g.guest(after.ID); m != nil {
			m.refresh()
		}
		if ours {
			g.sandboxChanged(before, after)
		}
	} else if before, after, ok := catalog.Sides[catalog.Approval](change); ok {
		id := cmp.Or(after.SandboxID, before.SandboxID)
		g.Desk.Changed(id)
		if m := g.guest(id); m != nil && (before.Scope == warren.Always || after.Scope == warren.Always) {
			g.background(m.link.Review)
		}
		if ours && after.ID != "" {
			g.approvalChanged(before, after.Approval)
		}
	} else if before, after, ok := catalog.Sides[catalog.Snapshot](change); ok && ours {
		g.snapshotChanged(before, after)
	} else if before, after, ok := catalog.Sides[catalog.Interpreter](change); ok && ours {
		g.interpreterChanged(before, after)
	} else if before, after, ok := catalog.Sides[catalog.Node](change); ok && ours {
		g.nodeChanged(before, after)
	}
}

func (g *Gate) nodeChanged(before, after catalog.Node) {
	note := func(what string, happened bool) {
		if happened {
			g.Events.Record(warren.Event{Type: "node." + what, User: SystemUser, Message: after.Name})
		}
	}
	note("joined", before.Key != after.Key)
	note("lost", !before.Lost && after.Lost && !after.Removed)
	note("returned", before.Lost && !after.Lost && before.Key == after.Key)
	note("cordoned", !before.Cordoned && after.Cordoned)
	note("draining", !before.Draining && after.Draining)
	note("uncordoned", before.Cordoned && !after.Cordoned && before.Key == after.Key)
	note("removed", !before.Removed && after.Removed)
	if before.Lost == after.Lost && (!after.Lost || before.Removed == after.Removed) {
		return
	}
	// The status that the API gives its sandboxes changes with no commit of theirs.
	for _, sb := range g.cfg.Catalog.SandboxesOn(after.Name) {
		status := sb.Shown()
		switch checkpoint, safe := g.cfg.Catalog.Checkpoint(sb); {
		case status == warren.SandboxDeleting, sb.Empty(), status == warren.SandboxStopped && safe && checkpoint.Whole:
			continue
		case after.Lost && after.Removed && !safe:
			status = warren.SandboxFailed
		case after.Lost:
			status = warren.SandboxUnreachable
		}
		g.Events.Record(warren.Event{Type: "sandbox." + string(status), User: sb.CreatedBy, SandboxID: sb.ID, SandboxName: sb.Name, SnapshotID: sb.SnapshotID, Message: "on node " + after.Name})
	}
}

func networkChanged(before, after catalog.Sandbox) bool {
	return !reflect.DeepEqual(before.ProxyConfig, after.ProxyConfig) || !slices.Equal(before.Opaque.Data, after.Opaque.Data)
}

func (g *Gate) sandboxChanged(before, after catalog.Sandbox) {
	sb, created := after, before.ID == ""
	// A record says who last changed its settings, and not who changed its status.
	actor := sb.UpdatedBy
	note := func(what, message string) {
		g.Events.Record(warren.Event{Type: "sandbox." + what, User: sb.CreatedBy, Actor: actor, SandboxID: sb.ID, SandboxName: sb.Name, SnapshotID: sb.SnapshotID, InterpreterID: sb.InterpreterID, Message: message})
	}
	if after.ID == "" {
		sb = before
		note("deleted", "")
		return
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
	if actor = ""; !sb.LastFailover.At.Equal(before.LastFailover.At) {
		note("failed_over", fmt.Sprintf("node %s was lost, so it went back to its checkpoint of %s, on node %s", before.Node, sb.LastFailover.CheckpointAt.Format(time.RFC3339), sb.Node))
	} else if !created && before.Node != sb.Node {
		note("moved", fmt.Sprintf("from node %s to node %s", before.Node, sb.Node))
	}
	if before.Shown() != sb.Shown() {
		note(string(sb.Shown()), sb.StatusMessage)
	}
	if sb.Paused && !before.Paused && !sb.Leaving && sb.Node == before.Node {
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
	return []any{
		sb.Name, sb.Shape, sb.CPUMillicores, sb.IdleTTLSeconds, sb.DeleteAfterStopSeconds, sb.PreserveMemoryOnStop, warren.RunConfig{}.With(sb.RunConfig),
		sb.Throwaway, sb.FailoverCheckpointSeconds, warren.NewNodeLabels(sb.NodeLabels),
	}
}

// summary leaves out every value.
func summary(config *warren.ProxyConfig) string {
	c := cmp.Or(config, &warren.ProxyConfig{})
	var rules []string
	for _, r := range c.Rules {
		rules = append(rules, r.Name)
	}
	allow := "unset"
	if c.AccessControl.AllowList != nil {
		allow = fmt.Sprint(c.AccessControl.AllowList)
	}
	return fmt.Sprintf("allow %.2000s, deny %.2000s, no_proxy %.2000s, rules %.2000s, callbacks %d, sensitive %t, approvals %t",
		allow, fmt.Sprint(c.AccessControl.DenyList), fmt.Sprint(c.NoProxy), fmt.Sprint(rules), len(c.Callbacks), c.Sensitive, c.Approvals)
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

func (g *Gate) approvalChanged(before catalog.Approval, a warren.Approval) {
	e := warren.Event{User: a.User, SandboxID: a.SandboxID, SandboxName: a.SandboxName, ApprovalID: a.ID, Host: a.Host, Port: a.Port, Method: a.Method}
	e.InterpreterID, e.InterpreterName, e.Tool = a.InterpreterID, a.InterpreterName, a.Tool
	switch {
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
