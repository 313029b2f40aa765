package api

import (
	"fmt"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestWhatWarrenLacksIsRefusedByNameWithAnAlternative(t *testing.T) {
	c := newAdmin(t, "")
	for field, value := range map[string]string{
		"access_delegation": `{"mode":"EXPLICIT"}`, "nested_virtualization": "true", "tag_value_ids": `["x"]`,
	} {
		c.expect(422, "POST boxes", fmt.Sprintf(`{%q:%s}`, field, value), `"body","`+field+`"`, field+" is not supported: "+alternatives[field], "value_error")
	}
	c.expect(200, "GET boxes", "", `"items":[]`)
	id := c.expect(201, "POST boxes", `{"name":"a","volumes":[ ],"proxy_config":null,"preserve_memory_on_stop":false}`)["id"].(string)
	c.expect(422, "PATCH boxes/a", `{"proxy_config":{"rules":[{"name":"a","type":"aws","aws":{"role_arn":"r"}}]}}`, "role_arn is not supported: store a key")
	c.expect(422, "GET boxes?tag_value_id=x", "", `"query","tag_value_id"`, "labels")
	c.expect(422, "POST registries", `{"name":"a","url":"a.example.com","auth_type":"AWS_ROLE"}`, "username and password")
	for _, route := range []string{"GET usage", "GET " + id + "/commands/x"} {
		c.expect(501, route, "", "not supported: ")
	}
	c.expect(404, "GET templates", "", "no route")
	c.expect(405, "PUT boxes/a", "", "GET or PATCH or DELETE")
}

func TestASandboxsURLOutlastsARenameUnderBothPrefixes(t *testing.T) {
	c := newAdmin(t, "https://warren.example.com/base/")
	sb := c.expect(201, "POST /v2/sandboxes/boxes", `{"name":"a","cpu_millicores":1500,"mem_bytes":200000000,"env_vars":{"A":"1"}}`, `"vcpus":2`, `"mem_bytes":201326592`)
	url := `"dataplane_url":"https://warren.example.com/base/api/v2/sandboxes/` + sb["id"].(string) + `"`
	c.expect(200, "PATCH boxes/a", `{"name":"b","run_config":{"env_vars":{"B":"2"}}}`, url, `{"A":"1","B":"2"}`)
	c.expect(200, "GET /v2/sandboxes/boxes/b", "", url)
	c.expect(404, "GET boxes/a", "")
	c.expect(422, "PATCH boxes/b", `{"name":"c","fs_capacity_bytes":67108864}`, "only grows")
	c.expect(200, "POST boxes/batch-delete", `{"names":["b","c"]}`, `"deleted":["b"]`, `"name":"c"`)
	c.expect(200, "GET /metrics", "", `route="POST /v2/sandboxes/boxes"`, `warren_sandboxes{status="ready"} 0`)
}

func TestPagesMissNothingWhileItemsAreDeleted(t *testing.T) {
	c := newAdmin(t, "")
	for _, query := range []string{"", "sort_by=name&sort_order=asc", "sort_by=status", "sort_by=idle_ttl_seconds&sort_direction=asc"} {
		for i := range 7 {
			c.expect(201, "POST boxes", fmt.Sprintf(`{"name":"box-%d","idle_ttl_seconds":%d,"labels":{"odd":"%t"}}`, i, i*i*i%30, i%2 == 1))
		}
		testenv.Equal(t, "filtered", len(c.expect(200, "GET boxes?label=odd=true&label=odd&name_contains=BOX&created_by=me", "")["sandboxes"].([]any)), 3)
		c.expect(200, "GET boxes?limit=2&offset=4&sort_by=name", "", `"offset":6`, "box-2", "box-1")
		seen := 0
		for cursor, more := "", true; more; {
			page := c.expect(200, "GET boxes?page_size=2&cursor="+cursor+"&"+query, "")
			for _, item := range page["items"].([]any) {
				c.expect(204, "DELETE boxes/"+item.(map[string]any)["name"].(string), "")
				seen++
			}
			cursor, more = page["next_cursor"].(string)
		}
		testenv.Equal(t, query, seen, 7)
	}
	for query, says := range map[string]string{"cursor=x": "cursor", "page_size=0": "1 to 500", "status=asleep": "stopped", "sort_by=size": "created_at", "names=x": "unknown"} {
		c.expect(422, "GET boxes?"+query, "", says)
	}
}

func TestTagsMoveOnlyToASnapshotThatIsReady(t *testing.T) {
	c := newAdmin(t, "")
	first := c.build(`{"name":"team/app","docker_image":"example.com/one"}`)
	c.build(`{"name":"team/app","docker_image":"example.com/broken"}`)
	c.expect(200, "GET snapshots/team%2Fapp%3Alatest", "", first)
	second := c.build(`{"name":"team/app","docker_image":"example.com/two"}`)
	c.expect(200, "GET snapshots/team/app", "", second)
	c.expect(200, "GET snapshots/"+first, "", `"tags":[]`)
	c.expect(204, "DELETE snapshots/team%2Fapp", "")
	c.expect(201, "POST boxes", `{"snapshot_name":"team/app"}`, first)
	c.expect(404, "GET snapshots/team%2Fapp%3Av9", "")
	c.expect(403, "DELETE snapshots/system%2Fdefault", "", "read-only")
	c.expect(422, "POST snapshots", `{"name":"system/mine","docker_image":"example.com/one"}`, "system/")
}

func TestASharedNameNeverStandsInForAUsersOwn(t *testing.T) {
	admin := newAdmin(t, "")
	a, b, c := admin.member("a"), admin.member("b"), admin.member("c")
	shared := a.build(`{"name":"app","docker_image":"example.com/a","shared":true}`)
	c.expect(200, "GET snapshots/app", "", shared)
	own := b.build(`{"name":"app","tag":"v1","docker_image":"example.com/b"}`)
	b.expect(404, "POST boxes", `{"snapshot_name":"app"}`)
	admin.expect(403, "POST boxes", `{"snapshot_id":"`+own+`"}`, "private")
	admin.expect(403, "PATCH snapshots/"+own, `{"shared":true}`)
	b.expect(200, "PATCH snapshots/app:v1", `{"shared":true}`)
	c.expect(409, "POST boxes", `{"snapshot_name":"app"}`, "use its id")
}

func TestKeysAndLogins(t *testing.T) {
	admin := newAdmin(t, "")
	first := admin.expect(200, "GET /v1/keys", "")["items"].([]any)[0].(map[string]any)
	testenv.Equal(t, "a listed key's secret", first["key"], nil)
	admin.expect(409, "DELETE /v1/keys/"+first["id"].(string), "", "last admin key")
	admin.expect(422, "POST /v1/keys", `{"user":"system"}`, "user")
	admin.expect(422, "POST /v1/keys", `{"user":"a","role":"root"}`, "role")
	caller{t: t, handler: admin.handler, key: ""}.expect(401, "GET boxes", "", "X-Api-Key")

	m := admin.member("m")
	m.expect(404, "DELETE /v1/keys/"+first["id"].(string), "")
	id := m.expect(201, "POST registries", `{"name":"work","url":"https://a.example.com/v2/","username":"u","password":"p"}`)["id"].(string)
	admin.expect(404, "GET registries/"+id, "")
	m.expect(200, "PATCH registries/work", `{"name":"job","username":"v"}`)
	m.expect(422, "PATCH registries/job", `{"url":"b.example.com"}`, "never sent to another host")
	m.expect(422, "POST snapshots", `{"name":"x","docker_image":"b.example.com/x","registry_id":"`+id+`"}`, "login to a.example.com")
	m.expect(204, "DELETE registries/job", "")
	m.expect(200, "GET registries", "", `"registries":[]`)
}

func TestAnAdminDoesNotSeeOtherUsersVariables(t *testing.T) {
	admin := newAdmin(t, "")
	m := admin.member("m")
	box := m.expect(201, "POST boxes", `{"env_vars":{"TOKEN":"secret"}}`, "secret")["id"].(string)
	snapshot := m.build(`{"name":"app","docker_image":"example.com/a","run_config":{"env_vars":{"TOKEN":"secret"}}}`)
	for _, route := range []string{"boxes/" + box, "boxes?all=true", "snapshots/" + snapshot, "snapshots?all=true"} {
		if seen := fmt.Sprint(admin.expect(200, "GET "+route, "", `"created_by":"m"`)); strings.Contains(seen, "secret") {
			t.Errorf("%s: %s", route, seen)
		}
	}
}
