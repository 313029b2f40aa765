package system

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
)

const (
	firefoxPolicies = "/etc/firefox/policies/policies.json"
	// Playwright's build of Firefox reads only the policies that this variable names.
	playwrightPoliciesVariable = "PLAYWRIGHT_FIREFOX_POLICIES_JSON"
)

// installForFirefox has every profile import the first of the agent's CAs, which is the egress CA.
func installForFirefox() bool {
	// Firefox reads one file of policies, and prefers the one in /etc to its own.
	shipped, _ := filepath.Glob("/usr/lib*/firefox*/distribution/policies.json")
	old := []byte("{}")
	for _, path := range append([]string{firefoxPolicies}, shipped...) {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			old, _ = os.ReadFile(path)
			break
		}
	}
	policies, changed := withCertificatePolicy(old, ownCAs)
	if !changed {
		return true
	}
	return put(firefoxPolicies, string(policies))
}

// withCertificatePolicy adds a file to those that policies install. It leaves policies that it can't read as they are.
func withCertificatePolicy(old []byte, path string) (_ []byte, changed bool) {
	var document map[string]any
	if json.Unmarshal(old, &document) != nil || document == nil {
		return old, false
	}
	section := document
	for _, key := range []string{"policies", "Certificates"} {
		inner, ok := section[key].(map[string]any)
		if !ok {
			inner = map[string]any{}
			section[key] = inner
		}
		section = inner
	}
	installed, _ := section["Install"].([]any)
	if slices.Contains(installed, any(path)) {
		return old, false
	}
	section["Install"] = append(installed, path)
	policies, err := json.MarshalIndent(document, "", "  ")
	return policies, err == nil
}
