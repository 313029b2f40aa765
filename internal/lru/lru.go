// Package lru holds several caches to one bound on their size.
package lru

import (
	"slices"
	"time"
)

// Entry is something that can be made again.
type Entry struct {
	Bytes int64
	Used  time.Time
	// Drop removes it, and returns false if it is in use or can't be removed.
	Drop func() bool
}

// Size adds the entries up.
func Size(entries []Entry) (bytes int64) {
	for _, e := range entries {
		bytes += e.Bytes
	}
	return bytes
}

// Trim drops entries, least recently used first, until the rest fit in limit.
// It reports whether any went.
func Trim(entries []Entry, limit int64) (dropped bool) {
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.Used.Compare(b.Used) })
	size := Size(entries)
	for _, e := range entries {
		if size <= limit {
			break
		}
		if e.Drop() {
			size -= e.Bytes
			dropped = true
		}
	}
	return dropped
}
