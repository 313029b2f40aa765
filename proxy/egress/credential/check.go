package credential

import (
	"fmt"
	"math"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

const (
	maxRules       = 64
	maxListed      = 64
	maxDescription = 1024
	// MaxValueBytes leaves room for a cloud's key file.
	MaxValueBytes = 32 << 10
	minTTLSeconds = 60
	maxTTLSeconds = 3600
)

// framing has the headers that say where a request goes or ends, which nothing may set.
var framing = []string{
	"Host", "Content-Length", "Transfer-Encoding", "Connection", "Upgrade", "Te", "Trailer", "Keep-Alive", "Proxy-Connection",
}

// checker validates a config, and keeps the first fault that it finds.
type checker struct{ err error }

// need notes a fault unless ok. A message never quotes a value, which may be a secret.
func (c *checker) need(ok bool, field, format string, args ...any) {
	if !ok && c.err == nil {
		c.err = warren.Invalidf(field, "%s: %s", strings.TrimPrefix(field, "proxy_config."), fmt.Sprintf(format, args...))
	}
}

// Check refuses a bad config, less its lists, and puts a good one in its usual form.
// An opaque value may still be empty.
func Check(config *warren.ProxyConfig) error {
	var c checker
	c.need(utf8.RuneCountInString(config.Description) <= maxDescription, "proxy_config.description",
		"it may have %d characters", maxDescription)
	c.need(len(config.Rules)+len(config.Callbacks) <= maxRules, "proxy_config.rules", "there may be %d rules and callbacks", maxRules)
	for i := 0; i < len(config.Rules) && c.err == nil; i++ {
		field := fmt.Sprint("proxy_config.rules.", i)
		r := &config.Rules[i]
		c.rule(field, r)
		for _, earlier := range config.Rules[:i] {
			c.need(earlier.Name != r.Name, field+".name", "another rule is named %q", r.Name)
			c.need(earlier.Type != r.Type || r.Type == warren.RuleHeaders, field+".type", "there may be only one %s rule", r.Type)
		}
	}
	for i := range config.Callbacks {
		c.callback(fmt.Sprint("proxy_config.callbacks.", i), &config.Callbacks[i])
	}
	for slot := range Slots(config) {
		c.need(slices.Contains([]warren.ValueType{warren.Plaintext, warren.Opaque, warren.WorkspaceSecret}, slot.Type), slot.Field+".type",
			"use plaintext, opaque or workspace_secret")
		c.need(len(slot.Value) <= MaxValueBytes, slot.Field+".value", "it may have %d KiB", MaxValueBytes>>10)
		c.need(slot.Type != warren.WorkspaceSecret || len(References(*slot.ProxyValue)) > 0, slot.Field+".value",
			`name the secret in braces, as in "Bearer {API_TOKEN}"`)
		slot.IsSet = true
	}
	return c.err
}

func (c *checker) rule(field string, r *warren.ProxyRule) {
	r.Enabled = new(enabled(*r))
	c.need(strings.TrimSpace(r.Name) != "" && len(r.Name) <= 128 && httpguts.ValidHeaderFieldValue(r.Name), field+".name",
		"a rule needs a name, of one line and up to 128 bytes")
	c.need(utf8.RuneCountInString(r.Description) <= maxDescription, field+".description", "it may have %d characters", maxDescription)
	c.need(slices.Contains([]warren.RuleType{warren.RuleHeaders, warren.RuleAWS, warren.RuleGCP}, r.Type), field+".type",
		"%.40q is not supported; use aws or gcp, or leave it out to set headers", r.Type)
	c.need((r.AWS != nil) == (r.Type == warren.RuleAWS), field+".aws", `it goes together with the type "aws"`)
	c.need((r.GCP != nil) == (r.Type == warren.RuleGCP), field+".gcp", `it goes together with the type "gcp"`)
	hasHeaderFields := len(r.Headers)+len(r.MatchPaths)+len(r.MatchHeaders) > 0 || r.BasicAuth != nil
	c.need(r.Type == warren.RuleHeaders || !hasHeaderFields, field,
		"a rule with a type takes no headers, basic_auth, match_paths or match_headers")
	c.need(r.MatchPort >= 0 && r.MatchPort <= math.MaxUint16, field+".match_port", "a port is from 1 to %d", math.MaxUint16)
	c.need(r.MatchScheme == "" || r.MatchScheme == "https", field+".match_scheme", "use https, or leave it out")
	c.need(max(len(r.MatchPaths), len(r.MatchHeaders)) <= maxListed, field,
		"match_paths and match_headers may each have %d entries", maxListed)
	c.hosts(field, r.MatchHosts, r.Type == warren.RuleHeaders)
	c.headers(field+".headers", r.Headers)
	for i, pattern := range r.MatchPaths {
		c.need(validPathPattern(pattern), fmt.Sprint(field, ".match_paths.", i),
			"%.100q must be like /v1/runs, /v1/*, */runs or *", pattern)
	}
	for i, line := range r.MatchHeaders {
		name, _, ok := strings.Cut(line, ":")
		c.need(ok && httpguts.ValidHeaderFieldName(name), fmt.Sprint(field, ".match_headers.", i), `write it as "name: value"`)
	}
	if b := r.BasicAuth; b != nil {
		c.need(!strings.Contains(b.Username, ":") && len(b.Username) <= 256, field+".basic_auth.username",
			`it may have 256 bytes, and no ":"`)
		c.need(!hasHeader(r.Headers, "Authorization"), field+".basic_auth", "it sets Authorization, and so does one of headers")
	}
	const secret = "it must be opaque or workspace_secret"
	if r.AWS != nil {
		c.need(r.AWS.AccessKeyID.Type != warren.Plaintext, field+".aws.access_key_id", secret)
		c.need(r.AWS.SecretAccessKey.Type != warren.Plaintext, field+".aws.secret_access_key", secret)
	}
	if r.GCP != nil {
		account := r.GCP.ServiceAccountJSON
		field := field + ".gcp.service_account_json"
		c.need(account.Type != warren.Plaintext, field, secret)
		if account.Type == warren.Opaque && account.Value != "" {
			_, err := parseAccount(account.Value, nil)
			c.need(err == nil, field, "%v", err)
		}
	}
}

func (c *checker) hosts(field string, hosts []string, required bool) {
	field += ".match_hosts"
	c.need((len(hosts) > 0 || !required) && len(hosts) <= maxListed, field,
		"list from 1 to %d hosts, like api.example.com or *.example.com", maxListed)
	for i, host := range hosts {
		var err error
		hosts[i], err = policy.CredentialHost(host)
		c.need(err == nil, fmt.Sprint(field, ".", i), "%.100q: %v", host, err)
	}
}

func hasHeader(headers []warren.ProxyHeader, name string) bool {
	return slices.ContainsFunc(headers, func(h warren.ProxyHeader) bool { return strings.EqualFold(h.Name, name) })
}

func settable(name string) bool {
	return httpguts.ValidHeaderFieldName(name) && !slices.Contains(framing, http.CanonicalHeaderKey(name))
}

func (c *checker) headers(field string, headers []warren.ProxyHeader) {
	c.need(len(headers) <= maxListed, field, "there may be %d", maxListed)
	for i := 0; i < len(headers) && c.err == nil; i++ {
		field := fmt.Sprint(field, ".", i)
		h := headers[i]
		c.need(settable(h.Name), field+".name", "it is not the name of a header that can be set")
		c.need(httpguts.ValidHeaderFieldValue(h.Value), field+".value", "it has a line break or a control character")
		c.need(!hasHeader(headers[:i], h.Name), field+".name", "%s is set twice", h.Name)
	}
}

func (c *checker) callback(field string, callback *warren.ProxyCallback) {
	c.hosts(field, callback.MatchHosts, true)
	c.headers(field+".request_headers", callback.RequestHeaders)
	c.need(callback.TTLSeconds >= minTTLSeconds && callback.TTLSeconds <= maxTTLSeconds, field+".ttl_seconds",
		"it must be from %d to %d", minTTLSeconds, maxTTLSeconds)
	c.need(confidential(callback.URL), field+".url", "secrets cross it, so it must be an https URL; put any login in request_headers")
}

// confidential reports whether a URL is one that secrets may be sent to.
func confidential(address string) bool {
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.User != nil || len(address) > 2048 {
		return false
	}
	ip, _ := netip.ParseAddr(u.Hostname())
	return u.Scheme == "https" || u.Scheme == "http" && (ip.IsLoopback() || u.Hostname() == "localhost")
}
