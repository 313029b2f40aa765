package egress

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/warren-sandbox/warren/proxy/egress/mask"
)

// The secrets that were last in use are masked in every answer, up to this many and this size in all.
const (
	maxRememberedSecrets = 256
	maxRememberedBytes   = 512 << 10
)

// masking is what a session keeps from one request to the next, to mask their answers. Its zero value is ready to use.
type masking struct {
	checks fileChecks

	mu sync.Mutex
	// lastUse has the secrets in known, each with the number of the last call that named it.
	lastUse map[string]int
	calls   int
	known   knownSecrets
}

// knownSecrets are those of a session at some time. generation differs whenever they do.
type knownSecrets struct {
	mask.Secrets
	generation int
}

// remember notes secrets that are in use, and returns them with the others that lately were.
func (m *masking) remember(values []string) knownSecrets {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.lastUse == nil {
		m.lastUse = map[string]int{}
	}
	m.calls++
	before := len(m.lastUse)
	for _, value := range values {
		m.lastUse[value] = m.calls
	}
	if len(m.lastUse) > before {
		m.forgetOldest()
		m.known = knownSecrets{mask.New(slices.Collect(maps.Keys(m.lastUse))...), m.calls}
	}
	return m.known
}

// follow returns the secrets to mask in one answer, which grow with those that are remembered while it lasts.
// inUse are among first, and stay masked though the session may forget them. For embedded, see [mask.Secrets.Unencoded].
func (m *masking) follow(first knownSecrets, inUse, others []string, embedded string) mask.Secrets {
	made := knownSecrets{first.With(others...).Unencoded(embedded), first.generation}
	return mask.Following(func() mask.Secrets {
		m.mu.Lock()
		defer m.mu.Unlock()
		if made.generation != m.known.generation {
			made = knownSecrets{m.known.With(slices.Concat(inUse, others)...).Unencoded(embedded), m.known.generation}
		}
		return made.Secrets
	})
}

// forgetOldest drops the secrets that are over the limits, but never one that is in use now.
func (m *masking) forgetOldest() {
	newestFirst := slices.SortedFunc(maps.Keys(m.lastUse), func(a, b string) int { return cmp.Compare(m.lastUse[b], m.lastUse[a]) })
	size := 0
	for i, value := range newestFirst {
		size += len(value)
		if m.lastUse[value] < m.calls && (i >= maxRememberedSecrets || size > maxRememberedBytes) {
			delete(m.lastUse, value)
		}
	}
}
