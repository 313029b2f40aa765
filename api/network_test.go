package api

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func configured(config string) string { return `{"name":"a","proxy_config":` + config + `}` }

func headerRule(host, kind, value string) string {
	return fmt.Sprintf(`{"rules":[{"name":"r","match_hosts":[%q],"headers":[{"name":"X-Key","type":%q,"value":%q}]}]}`, host, kind, value)
}

func TestSecretsAreWriteOnlyAndPrivate(t *testing.T) {
	admin := newAdmin(t, "")
	ci := admin.member("ci")
	for body, says := range map[string]string{`{"value":"v"}`: "hosts must list", `{"hosts":["a.test"]}`: "value is empty", `{"value":"v","hosts":["*"]}`: "only come first"} {
		ci.expect(422, "PUT /v1/secrets/KEY", body, says)
	}
	ci.expect(422, "PUT /v1/secrets/a%2Fb", `{"value":"v","hosts":["a.test"]}`, "a secret's name")
	first := ci.expect(200, "PUT /v1/secrets/KEY", `{"value":"hidden-1","hosts":["A.test"]}`, `"hosts":["a.test"]`)
	second := ci.expect(200, "PUT /v1/secrets/KEY", `{"value":"hidden-2","hosts":["a.test"]}`)
	testenv.Equal(t, "its age", second["created_at"], first["created_at"])
	if all := fmt.Sprint(first, ci.expect(200, "GET /v1/secrets", "", "KEY"), ci.expect(200, "GET /v1/events", "", "secret.set")); strings.Contains(all, "hidden") {
		t.Error(all)
	}
	admin.expect(404, "GET /v1/secrets/KEY", "")
	admin.expect(404, "DELETE /v1/secrets/KEY", "")
	admin.expect(422, "POST boxes", configured(headerRule("a.test", "workspace_secret", "{KEY}")), "you have no secret")
	ci.expect(422, "POST boxes", configured(headerRule("b.test", "workspace_secret", "{KEY}")), "is bound to a.test")
	ci.expect(201, "POST boxes", configured(headerRule("a.test", "workspace_secret", "Bearer {KEY}")), `"value":"Bearer {KEY}","is_set":true`, `"enabled":true`)
	ci.expect(204, "DELETE /v1/secrets/KEY", "")
	ci.expect(200, "GET /v1/secrets", "", `"items":[]`)
}

func TestAnOpaqueValueIsKeptUnseenAndCantBeSentElsewhere(t *testing.T) {
	admin := newAdmin(t, "")
	c := admin.member("ci")
	c.expect(422, "POST boxes", configured(headerRule("*.a.test", "opaque", "")), "no opaque value is stored")
	created := c.expect(201, "POST boxes", configured(headerRule("*.a.test", "opaque", "hidden")), `"type":"opaque","is_set":true`)
	same, err := json.Marshal(created["proxy_config"])
	testenv.Must(t, err)
	c.expect(200, "PATCH boxes/a", configured(string(same)))
	c.expect(200, "PATCH boxes/a", configured(headerRule("b.a.test", "opaque", "")))
	c.expect(422, "PATCH boxes/a", configured(headerRule("c.a.test", "opaque", "")), "never sent to another host")
	c.expect(200, "PATCH boxes/a", `{"idle_ttl_seconds":5}`, "b.a.test")
	sb, err := c.catalog.SandboxNamed("ci", "a")
	testenv.Must(t, err)
	if stored, _ := json.Marshal(sb); strings.Contains(string(stored), "hidden") || c.gate.Vault.Reveal(sb).Rules[0].Headers[0].Value != "hidden" {
		t.Errorf("the record is %s", stored)
	}
	testenv.Equal(t, "what an admin sees", admin.expect(200, "GET boxes/"+sb.ID, "", `"sensitive_data":true`)["proxy_config"], nil)
	c.expect(200, "PATCH boxes/a", configured(`{"no_proxy":["a"]}`), `"proxy_config":{"no_proxy":["a"]}`)
	c.expect(422, "PATCH boxes/a", configured(headerRule("b.a.test", "opaque", "")), "no opaque value is stored")
}

func TestABadProxyConfigNamesItsFieldAndMakesNothing(t *testing.T) {
	c := newAdmin(t, "")
	const value, host = `{"type":"opaque","value":"hidden"}`, `"match_hosts":["a.test"]`
	for config, says := range map[string]string{
		`"text"`: "needs an object", `{"rule":[]}`: `unknown field \"rule\"`, `{"rules":{}}`: "rules needs a list",
		`{"access_control":{"allow_list":["a/b"]}}`:                                                        `"allow_list","0"`,
		`{"access_control":{"allow_list":[],"deny_list":["a.test"]}}`:                                      "not both",
		`{"no_proxy":["https://a.test"]}`:                                                                  `"no_proxy","0"`,
		`{"rules":[{}]}`:                                                                                   "rules.0.name: a rule needs a name",
		`{"rules":[{"name":"a"}]}`:                                                                         "rules.0.match_hosts: list from 1",
		`{"rules":[{"name":"a","type":"attribution"}]}`:                                                    "is not supported",
		`{"rules":[{"name":"a","type":"aws"}]}`:                                                            "rules.0.aws",
		`{"rules":[{"name":"a","rewrite":{"port":1}}]}`:                                                    "rewrite is not supported",
		`{"rules":[{"name":"a",` + host + `},{"name":"a",` + host + `}]}`:                                  "another rule is named",
		`{"rules":[{"name":"a",` + host + `,"match_paths":["/a/*/b"]}]}`:                                   "must be like",
		`{"rules":[{"name":"a",` + host + `,"env_vars":{"A=":"b"}}]}`:                                      "must be a name without",
		`{"rules":[{"name":"a","type":"gcp","gcp":{"service_account_json":` + value + `}}]}`:               "not the JSON key",
		`{"rules":[{"name":"a","type":"aws","aws":{"access_key_id":{"type":"plaintext"},"role_arn":""}}]}`: "must be opaque",
		`{"callbacks":[{` + host + `,"url":"https://a.test"}]}`:                                            "ttl_seconds: it must be from 60",
		`{"callbacks":[{` + host + `,"url":"http://a.test","ttl_seconds":60}]}`:                            "must be an https URL",
		headerRule("a.test", "secret", "hidden"):                                                           "use plaintext, opaque or workspace_secret",
		headerRule("a.test", "workspace_secret", "hidden"):                                                 "name the secret in braces",
		headerRule("a.test", "opaque", "hidden\nHost: b"):                                                  "line break",
		strings.Replace(headerRule("a.test", "opaque", "hidden"), "X-Key", "host", 1):                      "a header that can be set",
	} {
		if reply := fmt.Sprint(c.expect(422, "POST boxes", configured(config), `"body","proxy_config"`, says)); strings.Contains(reply, "hidden") {
			t.Error(reply)
		}
	}
	c.expect(200, "GET boxes", "", `"items":[]`)
}

func TestAnEmptyAllowListIsNotTakenForNone(t *testing.T) {
	const empty, closed, open = `"access_control":{"allow_list":[]}`, `"open_access":false`, `"open_access":true`
	c := newAdminUnder(t, "", outbound.Enforce)
	c.expect(201, "POST boxes", configured(`{"sensitive":true,`+empty+`}`), empty, closed)
	c.expect(200, "PATCH boxes/a", `{"idle_ttl_seconds":5}`, empty, closed)
	c.expect(200, "PATCH boxes/a", configured(`{"access_control":{"allow_list":null}}`), `"proxy_config":{}`, open)
	c.expect(200, "PATCH boxes/a", configured(`{"access_control":{"deny_list":[]}}`), open)
	c.expect(200, "PATCH boxes/a", configured(`{"access_control":{"allow_list":[],"deny_list":[]}}`), empty, closed)
	c.expect(200, "GET /v1/events?page_size=1", "", "sandbox.network_changed", "allow [],")
}

func TestTheRuleOfTwoIsShownAndTheOperatorPicksWhatFollows(t *testing.T) {
	const narrow, wide = `"access_control":{"allow_list":["a.test"]}`, `"access_control":{"allow_list":["*:443"]}`
	for mode, c := range map[outbound.Mode]caller{outbound.Off: newAdminUnder(t, "", outbound.Off), outbound.Warn: newAdmin(t, ""), outbound.Enforce: newAdminUnder(t, "", outbound.Enforce)} {
		c.expect(201, "POST boxes", `{"name":"a"}`, `{"sensitive_data":false,"open_access":true,"no_person_in_loop":true}`)
		c.expect(200, "PATCH boxes/a", configured(`{"sensitive":true,`+narrow+`}`), `{"sensitive_data":true,"open_access":false,"no_person_in_loop":true}`)
		c.expect(200, "PATCH boxes/a", configured(`{"sensitive":true,"approvals":true}`), `{"sensitive_data":true,"open_access":true,"no_person_in_loop":false}`)
		for _, config := range []string{`{"sensitive":true}`, headerRule("a.test", "opaque", "v"), `{"sensitive":true,"approvals":true,` + wide + `}`} {
			switch mode {
			case outbound.Off:
				c.expect(200, "PATCH boxes/a", configured(config), `"no_person_in_loop":true}`)
			case outbound.Warn:
				c.expect(200, "PATCH boxes/a", configured(config), `"no_person_in_loop":true,"warning":"`)
				c.expect(200, "GET /v1/events?page_size=1", "", "sandbox.warning")
			default:
				c.expect(422, "PATCH boxes/a", configured(config), "enforces the rule of two")
				c.expect(422, "POST boxes", `{"proxy_config":`+config+`}`, "enforces the rule of two")
			}
		}
	}
}

func TestAnAgentsKeyCantApproveItselfByAnyRoute(t *testing.T) {
	admin := newAdmin(t, "")
	person, stranger, agent, adminAgent := admin.member("ci"), admin.member("qa"), admin, admin
	agent.key = admin.expect(201, "POST /v1/keys", `{"user":"ci","no_approve":true}`, `"no_approve":true`)["key"].(string)
	adminAgent.key = admin.expect(201, "POST /v1/keys", `{"user":"ops","role":"admin","no_approve":true}`)["key"].(string)
	id := agent.expect(201, "POST boxes", configured(`{"approvals":true}`))["id"].(string)
	testenv.Must(t, admin.catalog.CreateApproval(t.Context(), catalog.Approval{Approval: warren.Approval{ID: "p", Status: warren.ApprovalPending, User: "ci", SandboxID: id}}))

	agent.expect(200, "GET /v1/approvals?status=pending&sandbox=a", "", `"id":"p"`)
	for _, route := range []string{"POST /v1/approvals/p/approve", "POST /v1/approvals/p/deny", "DELETE /v1/approvals/p"} {
		agent.expect(403, route, "", "without the right to approve")
		adminAgent.expect(403, route, "", "without the right to approve")
		stranger.expect(404, route, "")
	}
	for _, config := range []string{`{}`, `{"approvals":true,"access_control":{"allow_list":["evil.test"]}}`} {
		agent.expect(403, "PATCH boxes/a", configured(config), "only a key that can approve")
	}
	agent.expect(200, "PATCH boxes/a", `{"idle_ttl_seconds":5}`)
	adminAgent.expect(403, "POST /v1/keys", `{"user":"ci"}`, "only keys that can't")
	stranger.expect(200, "GET /v1/approvals", "", `"items":[]`)
	stranger.expect(403, "GET /v1/approvals?all=true", "")
	person.expect(422, "POST /v1/approvals/p/approve", `{"scope":"forever"}`, "once or always")
	person.expect(200, "POST /v1/approvals/p/approve", "", `"status":"approved","scope":"once"`, `"decided_by":"ci"`)
	admin.expect(200, "POST /v1/approvals/p/deny", `{"scope":"always"}`, `"decided_by":"admin"`)
}

func TestTheRecipeForGitHubKeepsTheRuleOfTwo(t *testing.T) {
	page, err := os.ReadFile("../docs/credentials.md")
	testenv.Must(t, err)
	_, text, _ := strings.Cut(string(page), "```yaml")
	text, _, _ = strings.Cut(text, "```")
	var recipe any
	testenv.Must(t, yaml.Unmarshal([]byte(text), &recipe))
	config, err := json.Marshal(recipe)
	testenv.Must(t, err)
	c := newAdminUnder(t, "", outbound.Enforce)
	c.expect(200, "PUT /v1/secrets/GITHUB_TOKEN", `{"value":"v","hosts":["github.com","api.github.com"]}`)
	c.expect(201, "POST boxes", configured(string(config)), `"sensitive_data":true,"open_access":false`)
	c.expect(422, "PATCH boxes/a", configured(strings.Replace(string(config), "raw.", "*.", 1)), `under \"*.githubusercontent.com\"`)
}

func TestEventsAreTheirOwnersAndOutliveTheSandbox(t *testing.T) {
	admin := newAdmin(t, "")
	ci := admin.member("ci")
	cursor := ci.expect(200, "GET /v1/events", "", "key.created")["next_cursor"].(string)
	ci.expect(201, "POST boxes", `{"name":"a"}`)
	ci.expect(200, "PATCH boxes/a", `{"idle_ttl_seconds":5,"proxy_config":{"approvals":true}}`)
	ci.expect(204, "DELETE boxes/a", "")
	var types []string
	for _, e := range ci.expect(200, "GET /v1/events?sandbox=a&cursor="+cursor, "")["items"].([]any) {
		types = append(types, strings.TrimPrefix(e.(map[string]any)["type"].(string), "sandbox."))
	}
	testenv.Equal(t, "the events", types, []string{"created", "provisioning", "ready", "updated", "network_changed", "deleted"})
	admin.expect(200, "GET /v1/events?type=sandbox", "", `"items":[]`)
	admin.expect(200, "GET /v1/events?type=sandbox.deleted&all=true&cursor=oldest", "", `"user":"ci"`)
	ci.expect(403, "GET /v1/events?all=true", "")
	ci.expect(422, "GET /v1/events?cursor=x", "", "next_cursor")
	ci.expect(422, "GET /v1/events?type=connections", "", `"query","type"`, "one of approval")
	ci.key = ""
	ci.expect(200, "GET /.well-known/jwks.json", "", `"crv":"Ed25519"`)
}
