package outbound

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/sandbox"
)

// audit writes the events of a commit that this node asked for, so that the cluster records each once.
func (ep *EgressPolicy) audit(change catalog.Change) {
	if before, after, ok := catalog.Sides[sandbox.Record](change); ok {
		ep.auditSandbox(before, after, change.Event)
	}
	if before, after, ok := catalog.Sides[catalog.Approval](change); ok && after.ID != "" {
		ep.approvalChanged(before, after.Approval)
	}
	if before, after, ok := catalog.Sides[catalog.Snapshot](change); ok {
		ep.snapshotChanged(before, after)
	}
	if before, after, ok := catalog.Sides[catalog.Interpreter](change); ok {
		ep.interpreterChanged(before, after)
	}
	if before, after, ok := catalog.Sides[catalog.Volume](change); ok {
		ep.volumeChanged(before, after)
	}
	if before, after, ok := catalog.Sides[catalog.Node](change); ok {
		ep.nodeChanged(before, after)
	}
}

func (ep *EgressPolicy) nodeChanged(before, after catalog.Node) {
	note := func(what string, happened bool) {
		if happened {
			ep.Events.Record(warren.Event{Type: "node." + what, User: SystemUser, Message: after.Name})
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
	for _, sb := range ep.cfg.Catalog.SandboxesOn(after.Name) {
		checkpoint, safe := ep.cfg.Catalog.Checkpoint(sb)
		stopped := sandbox.Status(sb, sandbox.OwnerAnswers) == warren.SandboxStopped
		health := sandbox.OwnerAnswers
		switch {
		case sb.Deleting(), sb.Empty(), stopped && checkpoint.UpToDate:
			continue
		case after.Lost && after.Removed && !safe:
			health = sandbox.OwnerGone
		case after.Lost:
			health = sandbox.OwnerSilent
		}
		status := sandbox.Status(sb, health)
		ep.Events.Record(warren.Event{
			Type:        "sandbox." + string(status),
			User:        sb.CreatedBy,
			SandboxID:   sb.ID,
			SandboxName: sb.Name,
			SnapshotID:  sb.SnapshotID,
			Message:     "on node " + after.Name,
		})
	}
}

func networkChanged(before, after sandbox.Record) bool {
	return !reflect.DeepEqual(before.ProxyConfig, after.ProxyConfig) || !slices.Equal(before.Opaque.Data, after.Opaque.Data)
}

// auditSandbox records an event of a sandbox's life cycle. There is none for a record that comes or goes.
func (ep *EgressPolicy) auditSandbox(before, after sandbox.Record, event sandbox.Event) {
	if !after.Exists() {
		ep.recordOf(before, "deleted", "", "")
		return
	}
	if before.Exists() {
		ep.auditEvent(before, after, event)
	} else {
		origin := ""
		if after.ForkedFrom != "" {
			origin = "a fork of " + after.ForkedFrom
		}
		ep.recordOf(after, "created", after.CreatedBy, origin)
	}
	rewired := networkChanged(before, after)
	if rewired {
		ep.recordOf(after, "network_changed", after.UpdatedBy, summary(after.ProxyConfig))
	}
	if status := sandbox.Status(after, sandbox.OwnerAnswers); status != sandbox.Status(before, sandbox.OwnerAnswers) {
		ep.recordOf(after, string(status), "", after.Message)
	}
	if !rewired && before.SnapshotID == after.SnapshotID {
		return
	}
	if warning := ep.RuleOfTwo(after).Warning; warning != "" {
		ep.recordOf(after, "warning", "", warning)
		ep.cfg.Log.Warn("the rule of two is broken", "sandbox", after.ID, "user", after.CreatedBy)
	}
}

// auditEvent records what an event says besides a new status.
func (ep *EgressPolicy) auditEvent(before, after sandbox.Record, event sandbox.Event) {
	switch e := event.(type) {
	case sandbox.Restore:
		ep.recordOf(after, "restored", e.By, "")
	case sandbox.TimedOut:
		ep.recordOf(after, "timed_out", "", "its timeout said to "+string(after.Timeout.Action)+" it")
	case sandbox.Update:
		if !reflect.DeepEqual(settings(before), settings(after)) {
			ep.recordOf(after, "updated", e.By, "")
		}
	case sandbox.SetAccess:
		if !slices.Equal(before.SharedWith, after.SharedWith) {
			ep.recordOf(after, "shared", e.By, "shared with "+cmp.Or(strings.Join(after.SharedWith, ", "), "nobody"))
		}
	case sandbox.MemorySaved:
		if !after.Migrating() {
			ep.recordOf(after, "paused", "", "")
		}
	case sandbox.WroteBack:
		if e.Unsent != "" {
			ep.recordOf(after, "warning", "", e.Unsent)
		}
	case sandbox.HandOver:
		ep.recordOf(after, "moved", "", fmt.Sprintf("from node %s to node %s", before.Node, e.To))
	case sandbox.FailOver:
		taken := e.Checkpoint.TakenAt.Format(time.RFC3339)
		why := fmt.Sprintf("node %s was lost, so it went back to its checkpoint of %s, on node %s", before.Node, taken, e.To)
		ep.recordOf(after, "failed_over", "", why)
	}
}

func (ep *EgressPolicy) recordOf(sb sandbox.Record, what, actor, message string) {
	ep.Events.Record(warren.Event{
		Type:          "sandbox." + what,
		User:          sb.CreatedBy,
		Actor:         actor,
		SandboxID:     sb.ID,
		SandboxName:   sb.Name,
		SnapshotID:    sb.SnapshotID,
		InterpreterID: sb.InterpreterID,
		Message:       message,
	})
}

// settings returns a sandbox's Spec in a form that can be compared, without the network's, which has an event of its own.
func settings(sb sandbox.Record) sandbox.Spec {
	spec := sb.Spec
	spec.ProxyConfig = nil
	spec.Opaque = sandbox.Sealed{}
	spec.RunConfig = warren.RunConfig{}.With(spec.RunConfig)
	spec.NodeLabels = warren.NewNodeLabels(spec.NodeLabels).Map()
	return spec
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

func (ep *EgressPolicy) snapshotChanged(before, after catalog.Snapshot) {
	s, what := after, string(after.Status)
	if after.ID == "" {
		s, what = before, "deleted"
	}
	if before.Status != after.Status {
		source, _ := ep.cfg.Catalog.Sandbox(s.SourceSandboxID)
		ep.Events.Record(warren.Event{
			Type:        "snapshot." + what,
			User:        s.CreatedBy,
			SnapshotID:  s.ID,
			SandboxID:   s.SourceSandboxID,
			SandboxName: source.Name,
			Message:     s.Name,
		})
	}
}

func (ep *EgressPolicy) volumeChanged(before, after catalog.Volume) {
	v, what := after, ""
	switch {
	case after.ID == "":
		v, what = before, "deleted"
	case before.ID == "":
		what = "created"
	case after.Newest().SavedAt.After(before.Newest().SavedAt):
		what = "saved"
	case after.Description != before.Description || !maps.Equal(after.Labels, before.Labels):
		what = "updated"
	default:
		return
	}
	ep.Events.Record(warren.Event{Type: "volume." + what, User: v.CreatedBy, VolumeID: v.ID, Message: v.Name})
}

func (ep *EgressPolicy) approvalChanged(before catalog.Approval, a warren.Approval) {
	e := warren.Event{
		User:        a.User,
		SandboxID:   a.SandboxID,
		SandboxName: a.SandboxName,
		ApprovalID:  a.ID,
		Host:        a.Host,
		Port:        a.Port,
		Method:      a.Method,
	}
	e.InterpreterID = a.InterpreterID
	e.InterpreterName = a.InterpreterName
	e.Tool = a.Tool
	switch {
	case before.ID == "":
		e.Type = "approval.requested"
		ep.announce(a)
	case a.Used && a.DecidedAt.Equal(before.DecidedAt):
		e.Type = "approval.used"
	default:
		e.Type = "approval." + string(a.Status)
		e.Actor = a.DecidedBy
		e.Message = string(a.Scope)
	}
	ep.Events.Record(e)
}
