package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

// sendTooMuch has each of several clients send 20 MiB of JSON, with and without a length.
func sendTooMuch(u *user, sb warren.Sandbox) {
	t, url := u.t, u.look(sb).DataplaneURL+"/execute"
	_, err := u.CreateSandbox(t.Context(), client.SandboxSpec{Name: strings.Repeat("x", 20<<20)})
	fails(t, err, warren.ErrInvalid, "over 1 MiB")

	body := filepath.Join(t.TempDir(), "body.json")
	must(t, os.WriteFile(body, bytes.Repeat([]byte(" "), 20<<20), 0o600))
	for _, header := range []string{"Expect: 100-continue", "Expect:", "Transfer-Encoding: chunked"} {
		said := runSDKAs(u, nil, "curl", "-sS", "-w", "%{http_code}",
			"-H", "X-Api-Key: "+u.key, "-H", header, "--data-binary", "@"+body, url)
		contains(t, said, "413", "over 1 MiB")
	}
	runSDKAs(u, nil, "node", "sdk/oversize.mjs", url)
	runSDKAs(u, nil, python(t), "-W", "ignore", "sdk/oversize.py", url)
}

func TestRealClientsGetThe413OfABodyThatIsTooLarge(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	sendTooMuch(u, u.create(client.SandboxSpec{}))
}
