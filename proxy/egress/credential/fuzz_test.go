package credential

import (
	"net/url"
	"path"
	"strings"
	"testing"
)

func FuzzPath(f *testing.F) {
	for _, target := range []string{"/v1/a%20b?c", "/v1/../admin", "/v1/%2e%2e/admin", `/v1/..\admin`, "/v1/.%2E;/admin"} {
		f.Add(target)
	}
	f.Fuzz(func(t *testing.T, target string) {
		u, err := url.ParseRequestURI(target)
		if err != nil || !matchesPath([]string{"/v1/*"}, u.EscapedPath()) {
			return
		}
		// This is a server that decodes twice, and takes either slash.
		twice, err := url.PathUnescape(u.Path)
		if read := path.Clean(strings.ReplaceAll(twice, `\`, "/")); err != nil || !strings.HasPrefix(read, "/v1") {
			t.Errorf("%q gets the credentials for /v1, and may be read as %q", u.EscapedPath(), read)
		}
	})
}
