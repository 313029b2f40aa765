package api

import (
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// Here curl is the browser, and the test is a server on another port, which has been sent the cookie.
func TestUnderLocalhostACookieServesOnlyTheProgramThatItWasGivenTo(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		testenv.Skip(t, "curl")
	}
	admin := newAdmin(t, "")
	server := admin.listen(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "inside ["+r.Header.Get("Cookie")+"]")
	})
	m, revoke := admin.newKey("m")
	id := m.expect(201, "POST boxes", `{}`)["id"].(string)
	token := m.expect(200, "POST boxes/"+id+"/service-url", `{"port":80}`)["token"].(string)
	host := id + "--80.localhost:7700"
	browse := func(path, host, cookie string) string {
		args := []string{"-si", "--noproxy", "*", "-H", "Host: " + host, "-H", "Cookie: " + cookie, server.URL + path}
		output, err := exec.CommandContext(t.Context(), "curl", args...).Output()
		testenv.Must(t, err)
		return string(output)
	}
	_, cookie, _ := strings.Cut(browse("/_svc/auth?token="+token, host, ""), "Set-Cookie: ")
	cookie, _, _ = strings.Cut(cookie, ";")
	_, value, _ := strings.Cut(cookie, "=")
	testenv.Contains(t, browse("/", host, "a=1; "+cookie), "200 OK", "inside [a=1]")
	// A page that has learnt the sealed value can put it in a cookie of its own, which must not come back opened.
	testenv.Contains(t, browse("/", host, "copy="+value+"; "+cookie), "200 OK", "inside [copy="+value+"]")
	testenv.Contains(t, browse("/", id+"--80.localhost:7701", cookie), "401 ")

	for _, try := range []struct{ host, path, header, value string }{
		{host, "/", "Cookie", cookie},
		{host, "/", warren.ServiceTokenHeader, value},
		{host, "/_svc/auth?token=" + value, "Cookie", cookie},
		{"node", "/v1/services/" + id + "--80/", warren.ServiceTokenHeader, value},
	} {
		req, err := http.NewRequestWithContext(t.Context(), "GET", server.URL+try.path, nil)
		testenv.Must(t, err)
		req.Host = try.host
		req.Header.Set(try.header, try.value)
		resp, err := server.Client().Transport.RoundTrip(req)
		testenv.Must(t, err)
		testenv.Must(t, resp.Body.Close())
		testenv.Equal(t, "a replay in "+try.header, resp.StatusCode, 401)
	}

	admin.expect(204, revoke, "")
	testenv.Contains(t, browse("/", host, cookie), "401 ", "revoked")
}
