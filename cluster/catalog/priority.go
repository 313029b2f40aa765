package catalog

import (
	"encoding/json"
	"slices"

	"github.com/warren-sandbox/warren"
)

// priority says how much of the reserve a command may use when the disk is full.
type priority int

const (
	// growing adds a record, or makes what a user controls in one larger. It is refused.
	growing priority = iota
	// routine takes room only in the log. It can be repeated without end, so it leaves [urgentReserve] alone.
	routine
	// urgent removes or contains something, or is the cluster's own. A member can't
	// repeat one without a change of a lower priority between. It may use all of the reserve.
	urgent
)

// smallBytes is a size to which a secret, or a sandbox's lists of hosts, may grow on a full disk.
const smallBytes = recordSlack * 3 / 4

func (s *state) priorityOf(cmd command) priority {
	s.mu.RLock()
	defer s.mu.RUnlock()
	switch {
	case cmd.RaiseVersion != nil, cmd.PutNode != nil, cmd.PutCluster != nil, cmd.PutQuota != nil, cmd.DeleteQuota != nil:
		return urgent
	case cmd.PutSandbox != nil:
		return priorityOfPut(s.sandboxes, *cmd.PutSandbox, priorityOfSandbox)
	case cmd.PutSnapshot != nil:
		return priorityOfPut(s.snapshots, *cmd.PutSnapshot, priorityOfSnapshot)
	case cmd.PutSecret != nil:
		return priorityOfPut(s.secrets, *cmd.PutSecret, func(old, now Secret) priority {
			return routineUnless(sizeOf(now.Hosts, now.Labels, now.Value) > max(sizeOf(old.Hosts, old.Labels, old.Value), smallBytes))
		})
	case cmd.PutRegistry != nil:
		return priorityOfPut(s.registries, *cmd.PutRegistry, func(old, now Registry) priority {
			now.UpdatedAt = old.UpdatedAt
			return routineUnless(sizeOf(now) > sizeOf(old))
		})
	case cmd.PutInterpreter != nil:
		return priorityOfPut(s.interpreters, *cmd.PutInterpreter, func(old, now Interpreter) priority {
			return routineUnless(sizeOf(now.ProxyConfig, now.Opaque) > sizeOf(old.ProxyConfig, old.Opaque))
		})
	case cmd.PutKey != nil && cmd.PutKey.Role == warren.RoleAdmin:
		// Only an admin makes one, and the last can't be revoked until there is another.
		return urgent
	case cmd.PutKey != nil:
		return priorityOfPut(s.keys, *cmd.PutKey, alwaysRoutine)
	case cmd.PutApproval != nil:
		return priorityOfPut(s.approvals, *cmd.PutApproval, alwaysRoutine)
	case cmd.PutReservation != nil:
		return priorityOfPut(s.reservations, *cmd.PutReservation, alwaysRoutine)
	case cmd.PutVolume != nil:
		return priorityOfPut(s.volumes, *cmd.PutVolume, func(old, now Volume) priority {
			return routineUnless(sizeOf(now.Description, now.Labels) > sizeOf(old.Description, old.Labels))
		})
	case cmd.DeleteVolume != nil && len(s.sandboxes.index[usesVolume(*cmd.DeleteVolume)]) > 0:
		return routine
	case cmd.DeleteVolume != nil:
		return priorityOfDelete(s.volumes, *cmd.DeleteVolume)
	case cmd.DeleteSandbox != nil:
		return priorityOfDelete(s.sandboxes, *cmd.DeleteSandbox)
	case cmd.DeleteSnapshot != nil && len(s.sandboxes.index[usesSnapshot(*cmd.DeleteSnapshot)]) > 0:
		// It will be refused, and so can be repeated.
		return routine
	case cmd.DeleteSnapshot != nil:
		return priorityOfDelete(s.snapshots, *cmd.DeleteSnapshot)
	case cmd.DeleteKey != nil:
		return priorityOfDelete(s.keys, *cmd.DeleteKey)
	case cmd.DeleteRegistry != nil:
		return priorityOfDelete(s.registries, *cmd.DeleteRegistry)
	case cmd.DeleteSecret != nil:
		return priorityOfDelete(s.secrets, *cmd.DeleteSecret)
	case cmd.DeleteInterpreter != nil:
		return priorityOfDelete(s.interpreters, *cmd.DeleteInterpreter)
	case cmd.DeleteReservation != nil:
		return priorityOfDelete(s.reservations, *cmd.DeleteReservation)
	case cmd.DeleteApprovals != nil:
		return priorityOfDelete(s.approvals, cmd.DeleteApprovals...)
	}
	return growing
}

func priorityOfPut[T record[T]](t *table[T], now T, judge func(old, now T) priority) priority {
	old, exists := t.rows[now.id()]
	switch {
	case now.revision() != 0 && now.revision() != old.revision():
		// It loses its compare-and-set, and its proposer then tries again with the current record.
		return routine
	case !exists:
		return growing
	}
	return judge(old, now)
}

func priorityOfDelete[T record[T]](t *table[T], ids ...string) priority {
	for _, id := range ids {
		if _, exists := t.rows[id]; exists {
			return urgent
		}
	}
	return routine
}

func priorityOfSandbox(old, now StoredSandbox) priority {
	oldAccess, oldRules := splitProxyConfig(old.ProxyConfig)
	access, rules := splitProxyConfig(now.ProxyConfig)
	settings := func(sb StoredSandbox, rules warren.ProxyConfig) int {
		return sizeOf(sb.Name, sb.Labels, sb.NodeLabels, sb.RunConfig, sb.SharedWith, sb.Opaque.Data, rules)
	}
	grows := settings(now, rules) > settings(old, oldRules) || len(now.Links) > len(old.Links) ||
		sizeOf(access) > max(sizeOf(oldAccess), smallBytes)
	deleted := now.Status == warren.SandboxDeleting && old.Status != warren.SandboxDeleting
	stopped := now.atRest() && !old.atRest()
	revoked := len(now.Links) < len(old.Links) || len(now.SharedWith) < len(old.SharedWith)
	cutOff := allowsNothing(access) && !allowsNothing(oldAccess)
	switch {
	case grows:
		return growing
	case deleted, stopped, revoked, cutOff:
		return urgent
	}
	return routine
}

func (s StoredSandbox) atRest() bool { return s.state().Resting() && !s.Pausing }

func priorityOfSnapshot(old, now Snapshot) priority {
	settings := func(s Snapshot) int {
		return sizeOf(s.Description, s.Tags, s.Labels, s.RunConfig, s.ImageConfig, s.ProxyConfig, s.Opaque.Data, s.Startup)
	}
	switch {
	case settings(now) > settings(old):
		return growing
	case old.Shared && !now.Shared:
		return urgent
	}
	return routine
}

// splitProxyConfig parts a config's lists of hosts from the rest of it.
func splitProxyConfig(config *warren.ProxyConfig) (access warren.AccessControl, rest warren.ProxyConfig) {
	if config != nil {
		rest = *config
	}
	access, rest.AccessControl = rest.AccessControl, warren.AccessControl{}
	// The flags take a few bytes at most, and tighten what is allowed.
	rest.Sensitive, rest.Approvals = false, false
	return access, rest
}

func allowsNothing(access warren.AccessControl) bool {
	return access.AllowList != nil && len(access.AllowList) == 0 || slices.Contains(access.DenyList, "*")
}

func alwaysRoutine[T any](_, _ T) priority { return routine }

func routineUnless(grows bool) priority {
	if grows {
		return growing
	}
	return routine
}

// sizeOf is what the values take in a command or a Raft snapshot.
func sizeOf(values ...any) int {
	data, _ := json.Marshal(values)
	return len(data)
}
