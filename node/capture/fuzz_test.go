package capture

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func FuzzManifest(f *testing.F) {
	released, err := os.ReadFile("testdata/v1/" + manifestFile)
	testenv.Must(f, err)
	f.Add(string(released))
	f.Add(`{"version":1,"files":{"../../seal.key":""}}`)
	f.Add(`{"version":1,"memory":{"shape":{"mem_bytes":4096},"diff":[{"offset":1,"length":9223372036854775807}]}}`)
	f.Add(`{"version":1,"memory":{"diff":[{"offset":0,"length":-1}]}}`)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		testenv.Must(t, os.WriteFile(filepath.Join(dir, manifestFile), []byte(text), 0o600))
		c, err := read(dir, "")
		if err != nil {
			return
		}
		for _, name := range c.Names() {
			if !strings.HasPrefix(c.in(name)+"/", dir+"/") {
				t.Errorf("%q is outside the capture", name)
			}
		}
		if m := c.Memory; m != nil && len(m.Diff) > 0 && (m.Diff.Bytes() < 0 || m.Diff.Bytes() > m.Shape.MemBytes) {
			t.Errorf("the diff %v doesn't fit %d bytes", m.Diff, m.Shape.MemBytes)
		}
	})
}
