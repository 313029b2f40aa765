package blueprintfile_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cli/internal/blueprintfile"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// A blueprint holds a proxy config, so this covers the reader of those too.
func FuzzBlueprint(f *testing.F) {
	f.Add(`name: api
resources: {memory: 1GiB, vcpus: 2}
env: {A: &a "1", B: *a}
files: [{path: /a, content: x, mode: 0755}]
setup:
  - ! true
ready_timeout: 90s
`)
	f.Add(`{"name": "\ud83d\ude00", "proxy_config": {"rules": [{"name": "r", "match_port": 1, "enabled": true, "env_vars": {"A": "1"}}]}}`)
	f.Add("name: a\n\tpool: [\n---\n")
	f.Add("name: a\nready_timeout: 2562047h47m16s\n")
	f.Add("name: a\nsetup: &s [*s]\n")
	f.Add("name: a\nproxy_config: {rules: [&r {match_hosts: [&h " + strings.Repeat("h", 2000) + strings.Repeat(",*h", 200) + "]}" + strings.Repeat(",*r", 200) + "]}")
	path := filepath.Join(f.TempDir(), "blueprint.yaml")
	f.Fuzz(func(t *testing.T, text string) {
		testenv.Must(t, os.WriteFile(path, []byte(text), 0o600))
		file, err := blueprintfile.Read(path)
		if err != nil {
			testenv.Fails(t, err, warren.ErrInvalid, path)
			return
		}
		s := file.Spec
		if data, err := json.Marshal(s); err != nil || len(data) > 64<<20 || s.Name == "" || min(s.VCPUs, s.Pool, s.ReadyTimeoutSeconds) < 0 {
			t.Errorf("got %d bytes, %.300s, and the error %v", len(data), data, err)
		}
	})
}
