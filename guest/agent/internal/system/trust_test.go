package system

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestABundleKeepsAllThatIsNotTheAgents(t *testing.T) {
	const theirs, block = "-----BEGIN CERTIFICATE-----\n", blockStart + "new\n" + blockEnd
	for old, want := range map[string]string{
		"":                                       block,
		theirs + "x":                             theirs + "x\n" + block,
		blockStart + "old\n" + blockEnd + theirs: theirs + block,
		blockStart + theirs:                      theirs + block,
		"\x30\x82\x01":                           "\x30\x82\x01",
		theirs + "-----BEGIN PRIVATE KEY-----\n": theirs + "-----BEGIN PRIVATE KEY-----\n",
	} {
		dir := t.TempDir()
		testenv.Must(t, os.WriteFile(filepath.Join(dir, "bundle"), []byte(old), 0o600))
		testenv.Must(t, os.Symlink("bundle", filepath.Join(dir, "link")))
		addTo(filepath.Join(dir, "link"), "new\n")
		got, err := os.ReadFile(filepath.Join(dir, "bundle"))
		testenv.Must(t, err)
		testenv.Equal(t, "the bundle", string(got), want)
	}
}
