package e2b

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestListsMeanWhatE2BsDoOrAreRefused(t *testing.T) {
	for _, c := range []struct {
		allow, deny string
		offline     bool
		want        warren.AccessControl
		refusal     string
	}{
		{},
		{offline: true, want: warren.AccessControl{AllowList: []string{}}},
		{deny: allTraffic, want: warren.AccessControl{AllowList: []string{}}},
		{allow: "a.test 192.0.2.1", deny: allTraffic, want: warren.AccessControl{AllowList: []string{"a.test", "192.0.2.1"}}},
		{allow: "a.test", offline: true, want: warren.AccessControl{AllowList: []string{"a.test"}}},
		{deny: "192.0.2.0/24", want: warren.AccessControl{DenyList: []string{"192.0.2.0/24"}}},
		{allow: "192.0.2.1", want: warren.AccessControl{AllowList: []string{"*", "192.0.2.1"}}},
		{allow: "a.test", refusal: "limits nothing"},
		{deny: "a.test", refusal: "addresses and ranges"},
		{allow: "192.0.2.1", deny: "192.0.2.0/24", refusal: "doesn't support"},
	} {
		e := egress{AllowOut: slices.Collect(strings.FieldsSeq(c.allow)), DenyOut: slices.Collect(strings.FieldsSeq(c.deny))}
		got, err := e.lists(!c.offline)
		if c.refusal != "" {
			testenv.Fails(t, err, nil, c.refusal)
			continue
		}
		testenv.Must(t, err)
		testenv.Equal(t, c.allow+" over "+c.deny, got, c.want)
	}
}

func TestAnUpdateReplacesOnlyWhatE2BCanSay(t *testing.T) {
	var e egress
	testenv.Must(t, json.Unmarshal([]byte(`{"rules": {
		"*.a.test": [{"transform": {"headers": {"accept": "text/plain", "x-key": "literal"}}}],
		"api.a.test": [{"transform": {"headers": {"Authorization": "Bearer ${e2b.secrets.KEY}"}}}]
	}}`), &e))
	old := &warren.ProxyConfig{Approvals: true, Rules: []warren.ProxyRule{{Name: "own"}, {Name: rulePrefix + "gone.test"}}}
	got, err := e.over(old, true, strings.ToLower)
	testenv.Must(t, err)
	header := func(name string, kind warren.ValueType, value string) warren.ProxyHeader {
		return warren.ProxyHeader{Name: name, ProxyValue: warren.ProxyValue{Type: kind, Value: value}}
	}
	testenv.Equal(t, "the config", got, &warren.ProxyConfig{Approvals: true, Rules: []warren.ProxyRule{
		{Name: rulePrefix + "api.a.test", MatchHosts: []string{"api.a.test"}, MatchScheme: "https", Headers: []warren.ProxyHeader{
			header("Authorization", warren.WorkspaceSecret, "Bearer {key}"),
		}},
		{Name: rulePrefix + "*.a.test", MatchHosts: []string{"*.a.test"}, MatchScheme: "https", Headers: []warren.ProxyHeader{
			header("Accept", warren.Plaintext, "text/plain"), header("X-Key", warren.Opaque, "literal"),
		}},
		{Name: "own"},
	}})
}

func TestSettingsNeverWidenATemplatesListsOrApprovals(t *testing.T) {
	listed := warren.AccessControl{AllowList: []string{"a.test"}}
	for name, c := range map[string]struct {
		template warren.ProxyConfig
		asked    egress
		offline  bool
		want     warren.AccessControl
	}{
		"only rules":  {warren.ProxyConfig{AccessControl: listed}, egress{Rules: rules{"b.test": nil}}, false, listed},
		"an address":  {warren.ProxyConfig{Approvals: true}, egress{AllowOut: []string{"192.0.2.1"}}, false, warren.AccessControl{AllowList: []string{"192.0.2.1"}}},
		"no internet": {warren.ProxyConfig{Approvals: true}, egress{}, true, warren.AccessControl{DenyList: []string{"*"}}},
	} {
		got, err := c.asked.from(&c.template, !c.offline, strings.ToLower)
		testenv.Must(t, err)
		testenv.Equal(t, name, got.AccessControl, c.want)
	}
}

// A sandbox that asked for no internet must never be left with every name allowed, unless it allowed everything too.
func FuzzACreateIsRefusedOrKeepsItsLimits(f *testing.F) {
	f.Add(`{"allow_internet_access": false, "timeout": 1, "memoryMB": 512}`)
	f.Add(`{"network": {"denyOut": ["0.0.0.0/0"], "allowOut": ["a.test", "::/0"], "httpsPorts": [443]}, "pausedRetentionSeconds": null}`)
	f.Add(`{"network": {"rules": {"a.test": [{"transform": {"headers": {"A": "{x} ${e2b.secrets.y}"}}}]}}, "autoPause": true}`)
	f.Fuzz(func(t *testing.T, body string) {
		var req createRequest
		if json.Unmarshal([]byte(body), &req) != nil {
			return
		}
		n, err := req.describe()
		if err != nil {
			return
		}
		if n.Deadline.Seconds < 1 || valueOr(n.MemBytes, 1) < 1 {
			t.Errorf("%+v was accepted", n)
		}
		internet := valueOr(req.AllowInternetAccess, true)
		config, err := req.Network.over(nil, internet, strings.ToLower)
		closed := !internet || slices.Contains(req.Network.DenyOut, allTraffic)
		opened := slices.ContainsFunc(req.Network.AllowOut, func(entry string) bool { return strings.Contains(entry, "/0") })
		if err != nil || !closed || opened {
			return
		}
		if list := config.AccessControl.AllowList; list == nil || !slices.Equal(list, req.Network.AllowOut) {
			t.Errorf("it may reach %#v", list)
		}
	})
}

func FuzzAHeaderNamesOnlyTheSecretsOfItsPlaceholders(f *testing.F) {
	f.Add("Bearer ${e2b.secrets.a}")
	f.Add("{b} ${e2b.secrets.a}")
	f.Add("{${e2b.secrets.a}}${e2b.iam.x}")
	f.Fuzz(func(t *testing.T, text string) {
		value, err := valueOf("Authorization", text, func(name string) string { return name })
		if err != nil || value.Type != warren.WorkspaceSecret {
			return
		}
		for _, named := range reference.FindAllStringSubmatch(value.Value, -1) {
			testenv.Contains(t, text, "${e2b.secrets."+named[1]+"}")
		}
	})
}
