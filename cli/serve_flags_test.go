package cli

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cli/internal/config"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestThePackagedSettingsShowRealKeysAndTheirDefaults(t *testing.T) {
	t.Setenv("WARREN_DATA_DIR", "")
	const packaged = "../systemd/config.yaml"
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

func TestSetupAndServeShareAConfigFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	for _, command := range []func() *cobra.Command{setupCommand, serveCommand} {
		read := func(text string) (*cobra.Command, error) {
			cmd := command()
			testenv.Must(t, errors.Join(os.WriteFile(path, []byte(text), 0o600), cmd.Flags().Set("config", path)))
			return cmd, cmd.PreRunE(cmd, nil)
		}
		cmd, err := read("listen: 127.0.0.1:1\nhypervisor: none\nassets-dir: /srv/assets\n")
		testenv.Must(t, err)
		testenv.Equal(t, "assets-dir", cmd.Flags().Lookup("assets-dir").Value.String(), "/srv/assets")
		_, err = read("asets-dir: /srv/assets\n")
		testenv.Fails(t, err, warren.ErrInvalid, `"asets-dir": unknown`)
	}
}
