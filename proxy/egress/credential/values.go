package credential

import (
	"fmt"
	"iter"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
)

// SecretName is the form of a secret's name.
const SecretName = `[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}`

var reference = regexp.MustCompile(`\{(` + SecretName + `)\}`)

// References lists the secrets that a value names.
func References(v warren.ProxyValue) (names []string) {
	if v.Type == warren.WorkspaceSecret {
		for _, match := range reference.FindAllStringSubmatch(v.Value, -1) {
			names = append(names, match[1])
		}
	}
	return names
}

// Slot is the place of one value in a config.
type Slot struct {
	*warren.ProxyValue
	// Field is its path in the request.
	Field string
	// Key is the same for the same value after an update. Sealed configs hold these, so they never change.
	Key string
	// Hosts are those that it can be sent to.
	Hosts []string
	// Enabled is false in a rule that is turned off.
	Enabled bool
}

// Slots yields every value in a config, to read or to edit.
func Slots(c *warren.ProxyConfig) iter.Seq[Slot] {
	var slots []Slot
	for i, r := range c.Rules {
		add := func(field, key string, v *warren.ProxyValue) {
			slots = append(slots, Slot{
				ProxyValue: v,
				Field:      fmt.Sprintf("proxy_config.rules.%d.%s", i, field),
				Key:        fmt.Sprintf("rule %q %s", r.Name, key),
				Hosts:      hostsOf(r),
				Enabled:    enabled(r),
			})
		}
		for j, h := range r.Headers {
			add(fmt.Sprint("headers.", j), "header "+strings.ToLower(h.Name), &r.Headers[j].ProxyValue)
		}
		if r.BasicAuth != nil {
			add("basic_auth.password", "password", &r.BasicAuth.Password)
		}
		if r.AWS != nil {
			add("aws.access_key_id", "access_key_id", &r.AWS.AccessKeyID)
			add("aws.secret_access_key", "secret_access_key", &r.AWS.SecretAccessKey)
		}
		if r.GCP != nil {
			add("gcp.service_account_json", "service_account_json", &r.GCP.ServiceAccountJSON)
		}
	}
	for i, callback := range c.Callbacks {
		hosts := strings.Join(callback.MatchHosts, ",")
		for j, h := range callback.RequestHeaders {
			slots = append(slots, Slot{
				ProxyValue: &callback.RequestHeaders[j].ProxyValue,
				Field:      fmt.Sprintf("proxy_config.callbacks.%d.request_headers.%d", i, j),
				Key:        fmt.Sprintf("callback %q for %s header %s", callback.URL, hosts, strings.ToLower(h.Name)),
				Hosts:      []string{callbackHost(callback)},
				Enabled:    true,
			})
		}
	}
	return slices.Values(slots)
}

func enabled(r warren.ProxyRule) bool { return r.Enabled == nil || *r.Enabled }

func hostsOf(r warren.ProxyRule) []string {
	switch {
	case len(r.MatchHosts) > 0:
		return r.MatchHosts
	case r.Type == warren.RuleAWS:
		return []string{"*.amazonaws.com"}
	}
	return []string{"googleapis.com", "*.googleapis.com"}
}

func callbackHost(c warren.ProxyCallback) string {
	u, err := url.Parse(c.URL)
	if err != nil {
		return ""
	}
	return strings.ToLower(strings.TrimSuffix(u.Hostname(), "."))
}

// Any reports whether a config adds anything to a request. Plain text counts, since it may be a token.
func Any(c *warren.ProxyConfig) bool {
	if c == nil {
		return false
	}
	for slot := range Slots(c) {
		if slot.Enabled {
			return true
		}
	}
	return len(c.Callbacks) > 0
}

// The keys that a guest signs with. They open nothing.
const (
	placeholderKeyID = "AKIAWARRENPLACEHOLDR"
	placeholder      = "warren-adds-the-real-one-outside-the-sandbox"
)

// Environment returns the variables of a config's rules, which go under the
// sandbox's own, and those of its providers, which go over them.
func Environment(c *warren.ProxyConfig) (under, over map[string]string) {
	under, over = map[string]string{}, map[string]string{}
	for _, r := range c.Rules {
		if !enabled(r) {
			continue
		}
		maps.Copy(under, r.EnvVars)
		switch r.Type {
		case warren.RuleAWS:
			over["AWS_ACCESS_KEY_ID"] = placeholderKeyID
			over["AWS_SECRET_ACCESS_KEY"] = placeholder
			over["AWS_EC2_METADATA_DISABLED"] = "true"
		case warren.RuleGCP:
			over["CLOUDSDK_AUTH_ACCESS_TOKEN"] = placeholder
		}
	}
	return under, over
}
