package catalog

// Before version 8, a record whose user chose no timer was given one of these, and nothing
// tells it from one that was chosen. Raising the version clears them, so any later one was chosen.
const (
	chosenTimersSince  = 8
	oldDeleteAfterStop = 14 * 24 * 3600
	oldDeleteAfterIdle = 30 * 24 * 3600
	// oldDeleteAfterIdleByMCP was that of the interpreters that MCP's tools made by name, with no capabilities.
	oldDeleteAfterIdleByMCP = 24 * 3600
)

func (i Interpreter) hasOldDefaultTimer() bool {
	plain := i.Capabilities.Fetch == nil && i.Capabilities.Sandbox == nil
	return i.DeleteAfterIdleSeconds == oldDeleteAfterIdle || plain && i.DeleteAfterIdleSeconds == oldDeleteAfterIdleByMCP
}

// clearDefaultTimers leaves UpdatedAt alone, since no user changed the records.
func (s *state) clearDefaultTimers(index uint64) {
	for _, sb := range s.sandboxes.stored() {
		if sb.DeleteAfterStopSeconds == oldDeleteAfterStop {
			sb.DeleteAfterStopSeconds, sb.Revision = 0, index
			s.sandboxes.put(sb)
		}
	}
	for _, snap := range s.snapshots.stored() {
		if snap.Lifecycle.DeleteAfterStopSeconds == oldDeleteAfterStop {
			snap.Lifecycle.DeleteAfterStopSeconds, snap.Revision = 0, index
			s.snapshots.put(snap)
		}
	}
	for _, i := range s.interpreters.stored() {
		if i.hasOldDefaultTimer() {
			i.DeleteAfterIdleSeconds, i.Revision = 0, index
			s.interpreters.put(i)
		}
	}
}

// MayExpire reports whether the deletion timer of the sandbox or interpreter with that id may be acted on.
// It is false if the stored record has none, or has an old default that raising the version will clear.
func (c *Catalog) MayExpire(id string) bool {
	s := c.state
	s.mu.RLock()
	defer s.mu.RUnlock()
	cleared := s.version >= chosenTimersSince
	if i, ok := s.interpreters.rows[id]; ok {
		return i.DeleteAfterIdleSeconds != 0 && (cleared || !i.hasOldDefaultTimer())
	}
	seconds := s.sandboxes.rows[id].DeleteAfterStopSeconds
	return seconds != 0 && (cleared || seconds != oldDeleteAfterStop)
}
