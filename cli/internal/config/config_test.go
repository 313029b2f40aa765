package config_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cli/internal/config"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/internal/testenv"
)

type settings struct {
	listen, dataDir string
	cpus            int
	verbose         bool
	wait            time.Duration
	cache           bytesize.Size
	mirrors, hosts  []string
}

func apply(t *testing.T, file string, args ...string) (settings, error) {
	t.Helper()
	var s settings
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	flags.String("config", "", "")
	flags.StringVar(&s.listen, "listen", "default", "")
	flags.StringVar(&s.dataDir, "data-dir", "default", "")
	flags.IntVar(&s.cpus, "default-cpus", 1, "")
	flags.BoolVar(&s.verbose, "verbose", false, "")
	flags.DurationVar(&s.wait, "wait", 0, "")
	flags.Var(&s.cache, "cache-size", "")
	flags.StringArrayVar(&s.mirrors, "mirror", []string{"default"}, "")
	flags.StringSliceVar(&s.hosts, "insecure", nil, "")
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "warren.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	err := config.Apply(flags, path)
	return s, err
}

func TestEachKeySetsItsFlag(t *testing.T) {
	const file = "# a node\nlisten: 127.0.0.1:1\ndefault-cpus: 4\nverbose: yes\nwait: 90s\nmirror:\n  - a=b,c\n  - d=e\ninsecure: one\n"
	for name, text := range map[string]string{
		"plain":            file,
		"saved on Windows": "\ufeff" + strings.ReplaceAll(file, "\n", "\r\n"),
		"between markers":  "---\n" + file + "---\n",
	} {
		s, err := apply(t, text)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if s.listen != "127.0.0.1:1" || s.dataDir != "default" || s.cpus != 4 || !s.verbose || s.wait != 90*time.Second ||
			!slices.Equal(s.mirrors, []string{"a=b,c", "d=e"}) || !slices.Equal(s.hosts, []string{"one"}) {
			t.Errorf("%s: got %+v", name, s)
		}
	}
}

func TestTheCommandLineWins(t *testing.T) {
	s, err := apply(t, "listen: file\ndata-dir: file\nmirror: [file]\n", "--listen=flag", "--mirror=flag")
	if err != nil || s.listen != "flag" || s.dataDir != "file" || !slices.Equal(s.mirrors, []string{"flag"}) {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestAFileOfCommentsSetsNothing(t *testing.T) {
	if s, err := apply(t, "# listen: x\n"); err != nil || s.listen != "default" {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestAMistakeNamesItsPlaceAndTheWayOut(t *testing.T) {
	for file, want := range map[string]string{
		"listen: a\nlisen: b\n":         `warren.yaml:2: key "lisen": unknown; did you mean "listen"?`,
		"Data_Dir: b\n":                 `did you mean "data-dir"?`,
		"cpus: 2\n":                     `did you mean "default-cpus"?`,
		"zebra: 2\n":                    `the flags that --help lists`,
		"listen: a\n\nlisten: b\n":      `warren.yaml:3: key "listen": already set on line 1`,
		"default-cpus: many\n":          `warren.yaml:1: key "default-cpus": bad value "many": use a whole number`,
		"wait: 10\n":                    `a number with a unit`,
		"verbose: maybe\n":              `use true or false`,
		"listen: [a, b]\n":              `takes one value`,
		"listen:\n":                     `has no value`,
		"mirror:\n  a: b\n":             `not nested ones`,
		"listen: “a”\n":                 `curly quotes`,
		"config: other.yaml\n":          `only on the command line`,
		"listen=a\n":                    `warren.yaml:1: expected lines of "key: value"`,
		"listen: a\n---\nwait: 1s\n":    `warren.yaml:3: a second YAML document`,
		"listen: a\n  data-dir: b\n":    `warren.yaml is not valid YAML: line 2`,
		strings.Repeat("#\n", 1<<19+10): `too large`,
	} {
		if _, err := apply(t, file); !errors.Is(err, warren.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", file, err, want)
		}
	}
}

func TestAMissingFileIsAnError(t *testing.T) {
	err := config.Apply(pflag.NewFlagSet("", pflag.ContinueOnError), filepath.Join(t.TempDir(), "none.yaml"))
	if !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestABareNumberIsAskedForItsUnit(t *testing.T) {
	_, err := apply(t, "listen: here\ncache-size: 512\n")
	testenv.Fails(t, err, warren.ErrInvalid, `warren.yaml:2: key "cache-size"`, "512 needs a unit, as in 512MiB")
	_, err = apply(t, "wait: 60\n")
	testenv.Fails(t, err, warren.ErrInvalid, `warren.yaml:1: key "wait"`, "with a unit")
	_, err = apply(t, "cache-size: 0\nwait: 0\n")
	testenv.Must(t, err)
}
