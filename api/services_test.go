package api

import (
	"encoding/base64"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// follow opens a browser link, and returns the status and body.
func (c caller) follow(link string) (int, string) {
	rec := httptest.NewRecorder()
	c.handler.ServeHTTP(rec, httptest.NewRequest("GET", link, nil))
	return rec.Code, rec.Body.String()
}

func TestATokenIsGoodForOnePortOfOneSandboxUntilItExpiresOrIsRevoked(t *testing.T) {
	c := newAdmin(t, "https://warren.example.com:8443")
	a, b := c.expect(201, "POST boxes", `{"name":"a"}`)["id"].(string), c.expect(201, "POST boxes", `{"name":"b"}`)["id"].(string)
	mint := func(body string) string {
		return c.expect(200, "POST boxes/a/service-url", body)["browser_url"].(string)
	}
	answers := func(link string, status int, says string) {
		t.Helper()
		got, body := c.follow(link)
		testenv.Equal(t, says, got, status)
		testenv.Contains(t, body, says)
	}
	link, other, brief := mint(`{"port":80}`), mint(`{"port":81}`), mint(`{"port":82,"expires_in_seconds":1}`)
	start, token, _ := strings.Cut(link, "?token=")
	testenv.Equal(t, "the link", start, "https://"+a+"--80.localhost:8443/_svc/auth")
	answers(link, 303, "")
	answers(strings.Replace(link, "--80", "--81", 1), 403, "another sandbox or port")
	answers(strings.Replace(link, a, b, 1), 403, "another sandbox or port")

	parts := strings.Split(token, ".")
	said, _ := base64.RawURLEncoding.DecodeString(parts[1])
	encode := func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) }
	download := c.expect(200, "POST boxes/a/download-url", `{"path":"/a"}`, `"expires_at":null`)["token"].(string)
	for _, bad := range []string{"", token[:len(token)-4], download, encode(`{"alg":"none"}`) + "." + parts[1] + ".", parts[0] + "." + encode(strings.Replace(string(said), `"exp":`, `"exp":1`, 1)) + "." + parts[2]} {
		answers(start+"?token="+bad, 401, "not one that this Warren made")
	}
	answers(downloadPath+"?token="+token, 401, "not one that this Warren made")
	testenv.Eventually(t, "a token has expired", func() bool { _, body := c.follow(brief); return strings.Contains(body, "expired") })

	testenv.Equal(t, "ports", len(c.expect(200, "GET boxes/a/service-urls", "", `"port":80`, `"port":81`)["items"].([]any)), 2)
	for name, prefix := range map[string]string{warren.ServiceTokenHeader: "", "Cookie": "__Host-warren_service="} {
		start, token, _ := strings.Cut(brief, "_svc/auth?token=")
		req, rec := httptest.NewRequest("GET", start, nil), httptest.NewRecorder()
		req.Header.Set(name, prefix+token)
		c.handler.ServeHTTP(rec, req)
		testenv.Contains(t, rec.Body.String(), "Unauthorized", "expired")
	}
	c.expect(422, "DELETE boxes/a/service-urls?port=", "", "port is empty")
	c.expect(204, "DELETE boxes/a/service-urls?port=80", "")
	answers(mint(`{"port":80}`), 303, "")
	answers(link, 401, "revoked")
	answers(other, 303, "")
	c.expect(204, "DELETE boxes/a/service-urls", "")
	answers(other, 401, "revoked")
	answers(downloadPath+"?token="+download, 401, "revoked")

	// A site's host serves nothing of the API, even to a key.
	req, rec := httptest.NewRequest("GET", "https://"+a+"--80.localhost:8443/v1/keys", nil), httptest.NewRecorder()
	req.Header.Set("X-Api-Key", c.key)
	c.handler.ServeHTTP(rec, req)
	testenv.Contains(t, rec.Body.String(), warren.ServiceTokenHeader)
}

func TestABadRequestForAURLNamesItsField(t *testing.T) {
	c := newAdmin(t, "")
	c.expect(201, "POST boxes", `{"name":"a"}`)
	for body, field := range map[string]string{
		`{}`: "port", `{"port":65536}`: "port", `{"port":1,"expires_in_seconds":0}`: "expires_in_seconds", `{"port":1,"expires_in_seconds":86401}`: "expires_in_seconds",
		`{"port":1,"access":"off"}`: "access", `{"port":1,"embed_origins":["https://example.com"]}`: "embed_origins",
	} {
		c.expect(422, "POST boxes/a/service-url", body, `"body","`+field+`"`)
	}
	for body, field := range map[string]string{
		`{"path":"a"}`: "path", `{"path":"/a","content_type":"a\r\nb: c"}`: "content_type", `{"path":"/a","content_disposition":"x"}`: "content_disposition",
		`{"path":"/a","csp_sandbox":false}`: "csp_sandbox", `{"path":"/a","csp_sandbox_flags":["allow-scripts"]}`: "csp_sandbox_flags",
	} {
		c.expect(422, "POST boxes/a/download-url", body, `"body","`+field+`"`)
	}
}

func TestAnAdminRevokesAMembersURLsAndCanMakeNone(t *testing.T) {
	admin := newAdmin(t, "")
	owner, stranger := admin.member("owner"), admin.member("stranger")
	box := "boxes/" + owner.expect(201, "POST boxes", `{}`)["id"].(string)
	first := owner.expect(200, "POST "+box+"/service-url", `{"port":80}`)["browser_url"].(string)
	second := owner.expect(200, "POST "+box+"/service-url", `{"port":81}`)["browser_url"].(string)
	download := owner.expect(200, "POST "+box+"/download-url", `{"path":"/a"}`)["download_url"].(string)

	admin.expect(403, "POST "+box+"/service-url", `{"port":80}`, "private")
	admin.expect(403, "POST "+box+"/download-url", `{"path":"/a"}`, "private")
	admin.expect(403, "GET "+box+"/service-urls", "", "private")
	stranger.expect(404, "DELETE "+box+"/service-urls", "")
	admin.expect(204, "DELETE "+box+"/service-urls?port=80", "")
	testenv.Equal(t, "the two ports", admin.statuses(first, second), []int{401, 303})
	admin.expect(204, "DELETE "+box+"/service-urls", "")
	testenv.Equal(t, "the rest", admin.statuses(second, download), []int{401, 401})
	owner.expect(200, "GET /v1/events?cursor=oldest&wait_seconds=30&type=sandbox.urls_revoked", "", `"actor":"admin"`, `"message":"port 80"`)
}

func (c caller) statuses(links ...string) (statuses []int) {
	for _, link := range links {
		status, _ := c.follow(link)
		statuses = append(statuses, status)
	}
	return statuses
}
