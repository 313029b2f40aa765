// Package policy decides where a sandbox may connect. It is pure functions, and dials nothing.
//
// It is implementation, and no part of Warren's Go API.
package policy

import (
	"errors"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
	"golang.org/x/net/publicsuffix"
)

// Target is a destination as a guest named it.
type Target struct {
	// Host is what [Name] returns, or an IP address.
	Host string
	Port uint16
}

func (t Target) String() string { return net.JoinHostPort(t.Host, strconv.Itoa(int(t.Port))) }

var (
	hostName = regexp.MustCompile(`^([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}$`)
	// A resolver or a proxy takes a name like 127.1 or 0x7f000001 for an address.
	numeric = regexp.MustCompile(`(^|\.)(\d+|0x[0-9a-f]*)$`)
)

// Name returns a host's name as rules see it, or false if it is not one.
func Name(host string) (string, bool) {
	if strings.ContainsFunc(host, func(r rune) bool { return r > '~' }) {
		return "", false
	}
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	return host, len(host) <= 253 && hostName.MatchString(host) && !numeric.MatchString(host)
}

// parsePattern reads a host or a *.domain, as a person would write it.
func parsePattern(text string) (string, error) {
	domain, wild := strings.CutPrefix(strings.TrimSpace(text), "*.")
	if ascii, err := idna.Lookup.ToASCII(domain); err == nil {
		domain = ascii
	}
	name, ok := Name(domain)
	switch {
	case strings.Contains(text, "/"):
		return "", errors.New("give only the host, with no scheme or path")
	case strings.Contains(domain, "*"):
		return "", errors.New("a * can only come first, as in *.example.com")
	case !ok:
		return "", errors.New("it is not a host name like api.example.com or *.example.com")
	case wild:
		return "*." + name, nil
	}
	return name, nil
}

// CredentialHost reads a pattern that credentials are to be sent to.
func CredentialHost(text string) (string, error) {
	if _, _, err := net.SplitHostPort(text); err == nil && !strings.Contains(text, "/") {
		return "", errors.New("give the host without its port")
	}
	pattern, err := parsePattern(text)
	if domain, wild := strings.CutPrefix(pattern, "*."); wild {
		if suffix, icann := publicsuffix.PublicSuffix(domain); icann && suffix == domain {
			return "", errors.New("anyone can register a name under it; name a domain, like *.example.com")
		}
	}
	return pattern, err
}

// Covers reports whether any of the patterns takes in a host, or all of another pattern.
func Covers(patterns []string, host string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return covers(pattern, host) })
}

func covers(pattern, host string) bool {
	suffix, wild := strings.CutPrefix(pattern, "*")
	return pattern == host || wild && strings.HasSuffix(host, suffix)
}
