package control

import (
	"fmt"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/sandbox"
)

// sandboxViews turns sandboxes' records into what the API shows.
type sandboxViews struct {
	catalog      *catalog.Catalog
	cluster      *cluster.Cluster
	privatePorts bool

	keys *Keys
}

// seenBy is [sandboxViews.show] less a sandbox's variables and rules, which often hold secrets, for all but its creator.
func (v *sandboxViews) seenBy(caller Caller, sb sandbox.Record) warren.Sandbox {
	view := v.show(sb)
	if sb.CreatedBy != caller.User {
		view.RunConfig.EnvVars = nil
		view.ProxyConfig = nil
		view.MountConfig = nil
	}
	return view
}

// show returns the API's object for a sandbox. It adds what the record alone doesn't say:
// how many replicas are safe, and whether its node is there.
func (v *sandboxViews) show(sb sandbox.Record) warren.Sandbox {
	view := sb.View()
	isPublic := func(l sandbox.Link) bool { return l.Public && !v.keys.linkRevoked(l) }
	view.PublicPorts = !v.privatePorts && slices.ContainsFunc(sb.Links, isPublic)
	view.Replicas = v.countReplicas(sb)
	settled := sb.Resting() && sb.Phase != sandbox.Pausing && !sb.Migrating() && (sb.InSync() || !v.catalog.Clustered())
	view.Replicated = sb.Empty() || settled && view.Replicas >= v.catalog.ReplicasOf(sb)
	if sb.HasFailover() {
		checkpoint, _ := v.catalog.Checkpoint(sb)
		view.CheckpointAt = checkpoint.TakenAt
	}

	health := v.ownerHealth(sb)
	view.Status = sandbox.Status(sb, health)
	if sandbox.OutOfReach(sb, health) {
		view.StatusMessage = v.absence(sb)
		view.Paused = view.Paused && health != sandbox.OwnerGone
	}
	return view
}

// countReplicas counts the nodes that are present and have all of a sandbox's state on disk.
func (v *sandboxViews) countReplicas(sb sandbox.Record) int {
	switch {
	case sb.InSync():
		return len(v.catalog.Present(sb.Replicas[0].Holders))
	case sb.Contents.Disk || sb.Paused():
		// Even one that isn't persistent is on disk while it is paused.
		return len(v.catalog.Present([]string{sb.Node}))
	}
	return 0
}

func (v *sandboxViews) ownerHealth(sb sandbox.Record) sandbox.NodeHealth {
	if v.cluster.Answers(sb.Node) {
		return sandbox.OwnerAnswers
	}
	if sb.Resting() && v.cluster.Movable(sb) {
		return sandbox.OwnerReplaceable
	}
	if _, safe := v.catalog.Checkpoint(sb); v.gone(sb) && !safe {
		return sandbox.OwnerGone
	}
	return sandbox.OwnerSilent
}

// gone reports whether a sandbox's node will never be back.
func (v *sandboxViews) gone(sb sandbox.Record) bool {
	owner := v.catalog.Member(sb.Node)
	return sb.Node != v.catalog.Self() && (owner.Name == "" || owner.Removed && owner.Lost)
}

// absence says what has become of a sandbox whose node doesn't answer.
func (v *sandboxViews) absence(sb sandbox.Record) string {
	checkpoint, safe := v.catalog.Checkpoint(sb)
	switch {
	case v.cluster.Movable(sb):
		return fmt.Sprintf("node %s doesn't answer, and the sandbox goes to another once one can take it", sb.Node)
	case safe && sb.HasFailover():
		return fmt.Sprintf(
			"node %s doesn't answer; once it is lost and another can take the sandbox, that goes back to its checkpoint of %s",
			sb.Node, checkpoint.TakenAt.Format(time.RFC3339))
	case v.gone(sb) && v.catalog.Member(sb.Node).Name == "":
		return fmt.Sprintf("node %s has the sandbox's files, and is not in the restored cluster; "+
			"start it with a new --join token, or run `warren cluster restore` in its data directory", sb.Node)
	case v.gone(sb):
		return fmt.Sprintf("node %s is no longer in the cluster, and no other has a copy of the sandbox; delete it", sb.Node)
	}
	return fmt.Sprintf("node %s doesn't answer, and no other has a copy of the sandbox; it comes back if the node does", sb.Node)
}

func (v *sandboxViews) errUnreachable(sb sandbox.Record) error {
	class := warren.ErrUnavailable
	if _, safe := v.catalog.Checkpoint(sb); v.gone(sb) && !safe {
		class = warren.ErrConflict
	}
	return warren.Errorf(class, "sandbox %q can't be reached: %s", sb.Name, v.absence(sb))
}
