package api

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestTheConsoleNeedsNoKeyAndIsConfined(t *testing.T) {
	admin, dir := newAdmin(t, ""), t.TempDir()
	c := caller{t: t, handler: New(Config{Control: admin.ops, Cluster: admin.cluster, TerminalDir: dir, Closing: t.Context(), Log: slog.New(slog.DiscardHandler)})}
	testenv.Equal(t, "without its last slash", c.get("/console").Header().Get("Location"), "/console/")
	page := c.get("/console/")
	policy := page.Header().Get("Content-Security-Policy")
	testenv.Contains(t, page.Body.String(), `id="login"`)
	testenv.Contains(t, policy, "default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'")
	testenv.Equal(t, "the page allows something unsafe", strings.Contains(policy, "unsafe"), false)
	testenv.Equal(t, "the frame has its own origin", strings.HasSuffix(c.get("/console/frame.html").Header().Get("Content-Security-Policy"), "; sandbox allow-scripts"), true)
	testenv.Equal(t, "on a guest's host", c.get("http://00000000-0000-0000-0000-000000000000--80.localhost/console/").Code, 401)

	c.expect(404, "GET /console/xterm.mjs", "", "the terminal is off", "warren setup")
	for _, name := range []string{"xterm.mjs", "other.js"} {
		testenv.Must(t, os.WriteFile(filepath.Join(dir, name), []byte("export {}"), 0o600))
	}
	testenv.Equal(t, "a module's type", c.get("/console/xterm.mjs").Header().Get("Content-Type"), "text/javascript; charset=utf-8")
	for _, name := range []string{"other.js", "..%2Fconsole.go", "%2e%2e/static/main.js"} {
		c.expect(404, "GET /console/"+name, "", "no file")
	}
}

func TestAKeyIsTakenFromASubprotocolButNeverFromAURLOrACookie(t *testing.T) {
	member := newAdmin(t, "").member("a")
	stranger := caller{handler: member.handler}
	testenv.Equal(t, "as a subprotocol", stranger.get("/v1/whoami", "Sec-WebSocket-Protocol", "warren, warren.key."+member.key).Body.String(), `{"no_approve":false,"role":"member","user":"a"}`+"\n")
	testenv.Equal(t, "a wrong one", stranger.get("/v1/whoami", "Sec-WebSocket-Protocol", "warren, warren.key.wrn_a").Code, 401)
	testenv.Equal(t, "elsewhere", stranger.get("/v1/whoami?key="+member.key, "Cookie", "warren-key="+member.key).Code, 401)
}
