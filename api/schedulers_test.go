package api

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/sandbox"
)

func (c caller) keyed(key string) caller {
	next := c.handler
	c.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Idempotency-Key", key)
		next.ServeHTTP(w, r)
	})
	return c
}

func TestCreatesWithOneKeyMakeOneSandbox(t *testing.T) {
	admin := newAdmin(t, "")
	ci := admin.member("ci")
	admin.expect(200, "PUT /v1/quotas/ci", `{"sandboxes":1}`)
	for _, body := range []string{`{"labels":{"a":"b"}}`, `{"name":"named"}`} {
		var tries sync.WaitGroup
		ids := make([]any, 8)
		for i := range ids {
			tries.Go(func() { ids[i] = ci.keyed("k").expect(201, "POST boxes", body, `"status":"ready"`)["id"] })
		}
		tries.Wait()
		for _, id := range ids {
			testenv.Equal(t, "the sandbox", id, ids[0])
		}
		ci.keyed("k").expect(409, "POST boxes", `{"vcpus":2}`, "other settings")
		ci.keyed("other").expect(429, "POST boxes", `{}`, "sandbox count of 1")
		ci.expect(204, fmt.Sprint("DELETE boxes/", ids[0]), "")
	}
	if admin.keyed("k").expect(201, "POST boxes", `{}`)["id"] == ci.keyed("k").expect(201, "POST boxes", `{}`)["id"] {
		t.Error("two users share a key")
	}
	failed := admin.keyed("k").expect(201, "POST boxes", `{}`)["id"].(string)
	for _, event := range []sandbox.Event{sandbox.Stop{}, sandbox.Start{}, sandbox.StartFailed{Why: "no kernel"}} {
		_, err := admin.catalog.ApplyToSandbox(t.Context(), failed, event)
		testenv.Must(t, err)
	}
	admin.keyed("k").expect(422, "POST boxes", `{}`, failed+" failed: no kernel")
	admin.keyed("k").expect(201, "POST boxes", `{"wait_for_ready":false}`, failed, `"status":"failed"`)
	ci.keyed("é").expect(422, "POST boxes", `{}`, "printable ASCII")
}

func TestOnlyAnAdminSetsQuotasAndAUserOverOneCanGetUnder(t *testing.T) {
	admin := newAdmin(t, "")
	ci := admin.member("ci")
	ci.expect(201, "POST boxes", `{"name":"a","vcpus":4}`)
	ci.expect(403, "PUT /v1/quotas/ci", `{}`)
	ci.expect(403, "DELETE /v1/quotas/*", "")
	ci.expect(403, "GET /v1/quotas/admin", "")
	admin.expect(422, "PUT /v1/quotas/cj", `{"vcpus":1}`, "no user")
	admin.expect(422, "PUT /v1/quotas/ci", `{"vcpus":-1}`, "can't be negative")
	admin.expect(200, "PUT /v1/quotas/*", `{"vcpus":2,"fs_capacity_bytes":1073741824}`)
	ci.expect(200, "GET /v1/quotas", "", `"user":"ci"`, `"vcpus":2`, `"own":false`, `"used":{"sandboxes":1,"vcpus":4`)
	ci.expect(429, "POST boxes", `{}`, "2 vCPUs")
	ci.expect(429, "PATCH boxes/a", `{"fs_capacity_bytes":2147483648}`, "1 GiB of storage")
	ci.expect(200, "PATCH boxes/a", `{"vcpus":3,"name":"b"}`)
	admin.expect(200, "PUT /v1/quotas/ci", `{}`, `"own":true`)
	ci.expect(200, "PATCH boxes/b", `{"vcpus":9}`)
	ci.expect(200, "GET /v1/quotas/ci", "", `"vcpus":9`)
	ci.expect(200, "PATCH boxes/b", `{"vcpus":1}`)
	ci.expect(200, "GET /v1/quotas/ci", "", `"vcpus":4`)
	ci.expect(201, "POST boxes", `{}`)
	admin.expect(204, "DELETE /v1/quotas/ci", "")
	admin.expect(404, "DELETE /v1/quotas/ci", "")
	ci.expect(429, "POST boxes", `{}`)
	ci.expect(200, "GET /v1/events?type=quota", "", "quota.set", "quota.deleted", `"actor":"admin"`)
}
