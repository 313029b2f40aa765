// Package mask keeps the secrets that a server echoes from reaching the guest. Each
// becomes as many asterisks as it took bytes, so that lengths and offsets still hold.
//
// A secret is looked for in three forms: as it is, in hex, and in Base64. Each character
// of a form may be escaped, as in a URL, JSON or HTML. A compressed body is looked into.
//
// It is implementation, and no part of Warren's Go API.
package mask

import (
	"net/http"
	"slices"
	"strings"
)

const (
	// MinBytes is the length of the shortest secret that is masked. Shorter ones occur by chance.
	MinBytes = 6
	// An echo may take maxGrowth bytes for each of a secret's, and maxReach in all.
	// Hex with each digit in a \u escape takes 12.
	maxGrowth = 16
	maxReach  = 128 << 10
)

// Secrets are the texts to mask. It is safe for concurrent use. The zero value masks nothing.
type Secrets struct {
	// lowered has the texts in lower case.
	lowered []string
	lists   []list
	sieve   *sieve
	reach   int
	// latest, if it is set, returns the secrets that take the place of these.
	latest func() Secrets
}

// New returns the secrets among values, and among their credentials after a scheme like "Bearer".
func New(values ...string) Secrets { return Secrets{}.With(values...) }

// With returns these secrets and more. It costs only as much as the new ones do.
func (s Secrets) With(values ...string) Secrets {
	var texts []string
	for _, value := range values {
		value = strings.TrimSpace(value)
		_, token, _ := strings.Cut(value, " ")
		texts = append(texts, value, token)
	}
	texts = slices.DeleteFunc(texts, func(text string) bool { return len(text) < MinBytes })
	if len(texts) == 0 {
		return s
	}

	more := Secrets{lowered: slices.Clone(s.lowered), lists: slices.Clone(s.lists), sieve: new(escapeSieve), reach: s.reach}
	if s.sieve != nil {
		*more.sieve = *s.sieve
	}
	for _, text := range texts {
		more.lowered = append(more.lowered, strings.ToLower(text))
		more.reach = max(more.reach, min(maxGrowth*len(text)+256, maxReach))
	}
	for _, form := range forms {
		list := form.list(texts)
		more.sieve.add(list)
		more.lists = append(more.lists, list)
	}
	return more
}

// Unencoded returns these secrets, with one of them no longer masked in hex or in Base64.
func (s Secrets) Unencoded(value string) Secrets {
	if len(value) < MinBytes {
		return s
	}
	s.lists = slices.Clone(s.lists)
	for i, list := range s.lists {
		if list.form == verbatim {
			continue
		}
		dropped := list.form.list([]string{value}).texts
		s.lists[i].texts = slices.DeleteFunc(slices.Clone(list.texts), func(text string) bool { return slices.Contains(dropped, text) })
	}
	return s
}

// Following returns secrets that ask latest for themselves before each piece of text. So a
// stream is also kept free of those that come into use while it is open.
func Following(latest func() Secrets) Secrets { return Secrets{latest: latest}.current() }

func (s Secrets) current() Secrets {
	if s.latest == nil {
		return s
	}
	now := s.latest()
	now.latest = s.latest
	return now
}

// Empty reports whether there is nothing to mask.
func (s Secrets) Empty() bool { return len(s.lists) == 0 }

// Reach is the most bytes that an echo can take. Whether a byte is masked depends on none that is further away.
func (s Secrets) Reach() int { return s.reach }

// Text masks a text.
func (s Secrets) Text(text string) string {
	if len(text) < MinBytes {
		return text
	}
	scan := scanner{secrets: s}
	return string(scan.next(nil, []byte(text), true))
}

// Header masks a header's values. A field with a secret in its name is dropped.
func (s Secrets) Header(h http.Header) {
	s = s.current()
	if s.Empty() {
		return
	}
	for name, values := range h {
		for i, value := range values {
			values[i] = s.Text(value)
		}
		// A name's case has been changed.
		lowered := strings.ToLower(name)
		inName := func(secret string) bool { return strings.Contains(lowered, secret) }
		if slices.ContainsFunc(s.lowered, inName) || s.Text(lowered) != lowered {
			delete(h, name)
		}
	}
}
