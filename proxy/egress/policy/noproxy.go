package policy

import (
	"net/netip"
	"strings"
)

// NoProxy has the hosts whose TLS a user wants left unopened. It allows none of them.
type NoProxy struct{ entries []entry }

// NewNoProxy parses the list.
func NewNoProxy(list []string) (NoProxy, error) {
	entries, err := parseList("no_proxy", list, parseNoProxyEntry)
	return NoProxy{entries}, err
}

// parseNoProxyEntry also takes .example.com, as the variable NO_PROXY does.
func parseNoProxyEntry(text string) (entry, error) {
	text = strings.TrimSpace(text)
	if !strings.HasPrefix(text, ".") {
		return parseEntry(text)
	}
	e, err := parseEntry("*" + text)
	e.apex = true
	return e, err
}

// Has reports whether the list takes in a target. Its * takes in addresses too.
func (n NoProxy) Has(t Target) bool {
	addr, _ := netip.ParseAddr(t.Host)
	for _, e := range n.entries {
		if e.text == "*" || e.matches(t, addr) {
			return true
		}
	}
	return false
}
