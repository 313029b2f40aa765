package credential

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

var (
	pathPattern = regexp.MustCompile(`^(\*|/[^*?#\s]*|(/[^*?#\s]*)?/\*\*?|\*/[^*?#\s]+)$`)
	// Servers disagree on where a path with one of these leads.
	ambiguous = regexp.MustCompile(`(?i)//|\\|%2f|%5c|%2e|%25|%00|%3f|%23|%3b|;|/\.\.?(/|$)`)
)

func validPathPattern(pattern string) bool {
	return len(pattern) <= 2048 && pathPattern.MatchString(pattern)
}

// matchesPath reports whether a path, escaped as it is sent, matches one of the patterns.
func matchesPath(patterns []string, path string) bool {
	return len(patterns) == 0 || !ambiguous.MatchString(path) && slices.ContainsFunc(patterns, func(pattern string) bool {
		if ending, ok := strings.CutPrefix(pattern, "*/"); ok {
			return strings.HasSuffix(path, ending)
		}
		if start := strings.TrimRight(pattern, "*"); start != pattern {
			return strings.HasPrefix(path, strings.TrimSuffix(start, "/"))
		}
		return path == pattern
	})
}

func covers(r warren.ProxyRule, t policy.Target) bool {
	return enabled(r) && policy.Covers(hostsOf(r), t.Host) && (r.MatchPort == 0 || r.MatchPort == int(t.Port))
}

// SignsFor reports whether a config has an AWS rule for a target.
func SignsFor(c *warren.ProxyConfig, t policy.Target) bool {
	return c != nil && slices.ContainsFunc(c.Rules, func(r warren.ProxyRule) bool { return r.Type == warren.RuleAWS && covers(r, t) })
}

func matches(r warren.ProxyRule, t policy.Target, req *http.Request) bool {
	if !covers(r, t) || !matchesPath(r.MatchPaths, req.URL.EscapedPath()) {
		return false
	}
	for _, line := range r.MatchHeaders {
		name, value, _ := strings.Cut(line, ":")
		if !slices.Contains(req.Header.Values(name), strings.TrimSpace(value)) {
			return false
		}
	}
	return true
}

// fitsPlainHTTP reports whether a rule that sets headers may apply without TLS.
func fitsPlainHTTP(r warren.ProxyRule) bool {
	isSecret := func(h warren.ProxyHeader) bool { return h.Type != warren.Plaintext }
	return r.MatchScheme == "" && r.BasicAuth == nil && !slices.ContainsFunc(r.Headers, isSecret)
}
