package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/warren-sandbox/warren/cmd/warren/internal/config"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestThePackagedSettingsShowRealKeysAndTheirDefaults(t *testing.T) {
	t.Setenv("WARREN_DATA_DIR", "")
	const packaged = "../../systemd/config.yaml"
	text, err := os.ReadFile(packaged)
	testenv.Must(t, err)
	flags := serveCommand().Flags()
	testenv.Must(t, config.Apply(flags, packaged))
	flags.VisitAll(func(f *pflag.Flag) { testenv.Equal(t, f.Name+" is set", f.Changed, false) })

	settings := regexp.MustCompile(`(?m)^#(([a-z-]+): .*)$`).FindAllStringSubmatch(string(text), -1)
	testenv.Equal(t, "it shows some", len(settings) > 10, true)
	for _, line := range settings {
		path := filepath.Join(t.TempDir(), "config.yaml")
		testenv.Must(t, os.WriteFile(path, []byte(line[1]), 0o600))
		testenv.Must(t, config.Apply(flags, path))
		if f := flags.Lookup(line[2]); !strings.HasSuffix(line[1], "# example") {
			testenv.Equal(t, f.Name, f.Value.String(), f.DefValue)
		}
	}
}
