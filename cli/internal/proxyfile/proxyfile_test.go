package proxyfile

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func read(t *testing.T, text string) (*File, error) {
	path := filepath.Join(t.TempDir(), "p.yaml")
	testenv.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return Read(path)
}

func TestYAMLAndJSONSayTheSame(t *testing.T) {
	want := warren.ProxyConfig{Approvals: true, Rules: []warren.ProxyRule{{
		Name: "no", Enabled: new(false), MatchPort: 443, EnvVars: map[string]string{"V": "3.10", "E": "😀/"},
		Headers: []warren.ProxyHeader{{Name: "A", ProxyValue: warren.ProxyValue{Type: warren.WorkspaceSecret, Value: "Bearer {K}"}}},
	}}}
	for _, text := range []string{
		"approvals: yes\nrules:\n- name: no\n  enabled: false\n  match_port: 443\n  env_vars: {V: 3.10, E: 😀/}\n  headers:\n  - name: A\n    type: workspace_secret\n    value: Bearer {K}\n",
		"{\"proxy_config\": {\n\t\"approvals\": true, \"rules\": [{\"name\": \"no\", \"enabled\": false, \"match_port\": 443, \"env_vars\": {\"V\": \"3.10\", \"E\": \"\\ud83d\\ude00\\/\"},\n\t\"headers\": [{\"name\": \"A\", \"type\": \"workspace_secret\", \"value\": \"Bearer {K}\"}]}]}}",
	} {
		f, err := read(t, text)
		testenv.Must(t, err)
		testenv.Equal(t, "the config", f.Config, want)
		over := f.Over(warren.ProxyConfig{Sensitive: true, Rules: make([]warren.ProxyRule, 2)})
		testenv.Equal(t, "over another", []any{over.Sensitive, over.Approvals, over.Rules}, []any{true, true, want.Rules})
	}
}

func TestAnEmptyAllowListIsKept(t *testing.T) {
	f, err := read(t, "access_control:\n  allow_list: []\n")
	testenv.Must(t, err)
	list := f.Over(warren.ProxyConfig{}).AccessControl.AllowList
	testenv.Equal(t, "there is a list, with nothing in it", list != nil && len(list) == 0, true)
}

func TestAFaultIsGivenItsLineAndNeverOpensTheNetwork(t *testing.T) {
	for text, says := range map[string]string{
		"# nothing\n":                                  "is empty",
		"access_control:\n  allow_list:\n":             "p.yaml:2: access_control.allow_list has no value",
		"access_control:\nallow_list: [a]\n":           "check its indentation",
		"access_control:\n  allowlist: [a]\n":          `p.yaml:2: access_control has no key "allowlist"; did you mean "allow_list"?`,
		"access_control:\n  deny_list: a, b\n":         "needs a list",
		"approvals: true\napprovals: false\n":          "p.yaml:2: approvals is already set",
		"approvals:\n":                                 "has no value",
		"approvals: maybe\n":                           "true or false",
		"rules:\n- headers:\n  - value: {KEY}\n":       "p.yaml:3: rules.0.headers.0.value needs one value; put text in quotes",
		"rules:\n- name: a\n  match_hosts: [*.a.test]": "line 3",
	} {
		_, err := read(t, text)
		testenv.Fails(t, err, warren.ErrInvalid, says)
	}
	f, err := read(t, "rules:\n- name: a\n  match_hosts:\n  - a\n  - b\n")
	testenv.Must(t, err)
	testenv.Fails(t, f.Locate(warren.Invalidf("proxy_config.rules.0.match_hosts.1", "bad")), warren.ErrInvalid, "p.yaml:5: bad")
}
