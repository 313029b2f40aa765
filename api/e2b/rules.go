package e2b

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/proxy/egress/credential"
)

const (
	placeholderStart = "${e2b."
	// rulePrefix begins the names of the rules that stand for E2B's.
	rulePrefix = "e2b: "
)

var (
	placeholder = regexp.MustCompile(`\$\{e2b\.secrets\.(` + credential.SecretName + `)\}`)
	reference   = regexp.MustCompile(`\{(` + credential.SecretName + `)\}`)
	// plainHeader matches those that hold no secret. Hiding their values in every answer would damage it.
	plainHeader = regexp.MustCompile(`(?i)^(accept(-.+)?|content-.+|cache-control|user-agent|origin|referer|.+-(version|beta))$`)
)

// rules has the headers to add to HTTPS requests, by host.
type rules map[string][]rule

type rule struct {
	Transform struct {
		Headers map[string]string `json:"headers,omitempty"`
	} `json:"transform"`
}

// secretNamer returns the name that a secret is stored under.
type secretNamer func(name string) string

func isTranslated(r warren.ProxyRule) bool { return strings.HasPrefix(r.Name, rulePrefix) }

// translate puts the most exact host first, since only the first rule that matches applies.
func (rs rules) translate(nameSecret secretNamer) (translated []warren.ProxyRule, _ error) {
	hosts := slices.SortedFunc(maps.Keys(rs), func(a, b string) int {
		return cmp.Or(strings.Count(a, "*")-strings.Count(b, "*"), len(b)-len(a), strings.Compare(a, b))
	})
	for _, host := range hosts {
		values := map[string]string{}
		for _, r := range rs[host] {
			for _, name := range slices.Sorted(maps.Keys(r.Transform.Headers)) {
				values[http.CanonicalHeaderKey(name)] = r.Transform.Headers[name]
			}
		}
		r := warren.ProxyRule{Name: fmt.Sprintf("%s%.120s", rulePrefix, strings.ToLower(host)), MatchHosts: []string{host}, MatchScheme: "https"}
		for _, name := range slices.Sorted(maps.Keys(values)) {
			value, err := valueOf(name, values[name], nameSecret)
			if err != nil {
				return nil, err
			}
			r.Headers = append(r.Headers, warren.ProxyHeader{Name: name, ProxyValue: value})
		}
		// Harnesses list a host with no headers, which asks for nothing.
		if len(r.Headers) > 0 {
			translated = append(translated, r)
		}
	}
	return translated, nil
}

// valueOf takes a value for a secret, unless its header is known not to hold one.
func valueOf(header, text string, nameSecret secretNamer) (warren.ProxyValue, error) {
	rest := placeholder.ReplaceAllString(text, " ")
	switch {
	case strings.Contains(rest, placeholderStart):
		return warren.ProxyValue{}, unsupported(fmt.Sprintf("the placeholder in the header %.80q", header), "use ${e2b.secrets.NAME}")
	case rest == text && plainHeader.MatchString(header):
		return warren.ProxyValue{Type: warren.Plaintext, Value: text}, nil
	case rest == text:
		return warren.ProxyValue{Type: warren.Opaque, Value: text}, nil
	case reference.MatchString(rest):
		return warren.ProxyValue{}, unsupported(fmt.Sprintf("a word in braces beside a secret, as the header %.80q has", header),
			"put the whole value in the secret")
	}
	template := placeholder.ReplaceAllStringFunc(text, func(match string) string {
		return "{" + nameSecret(placeholder.FindStringSubmatch(match)[1]) + "}"
	})
	return warren.ProxyValue{Type: warren.WorkspaceSecret, Value: template}, nil
}

// rulesOf undoes [rules.translate]. An opaque value is empty, which in an update keeps what is stored.
func rulesOf(translated []warren.ProxyRule) rules {
	rs := rules{}
	for _, r := range translated {
		if !isTranslated(r) || len(r.MatchHosts) != 1 {
			continue
		}
		var shown rule
		shown.Transform.Headers = map[string]string{}
		for _, h := range r.Headers {
			if h.Type == warren.WorkspaceSecret {
				h.Value = reference.ReplaceAllString(h.Value, "$${e2b.secrets.$1}")
			}
			shown.Transform.Headers[h.Name] = h.Value
		}
		rs[r.MatchHosts[0]] = []rule{shown}
	}
	return rs
}
