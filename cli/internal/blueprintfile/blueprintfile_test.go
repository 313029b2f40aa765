package blueprintfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func read(t *testing.T, text string) (*File, error) {
	path := filepath.Join(t.TempDir(), "b.yaml")
	testenv.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return Read(path)
}

const whole = `name: app
image: python:3.13
resources: {vcpus: 2, memory: 1.5 GiB, disk: 8G}
env:
  VERSION: 3.10
  DEBUG: no
  EMPTY:
files:
  - {path: /srv, source: ./src}
setup:
  - pip install x # a comment
  - path: /bin/go
    mode: 755
    content: |
      one
      two
start: serve
ready: true
ready_timeout: 2m
pool: 3
`

func TestValuesAreReadAsTheyAreWritten(t *testing.T) {
	for name, text := range map[string]string{"plain": whole, "from Windows": "\ufeff" + strings.ReplaceAll(whole, "\n", "\r\n")} {
		f, err := read(t, text)
		testenv.Must(t, err)
		testenv.Equal(t, name, f.Spec, warren.BlueprintSpec{
			Name: "app", Image: "python:3.13", VCPUs: 2, MemBytes: 3 << 29, FSCapacityBytes: 8 << 30,
			RunConfig: warren.RunConfig{EnvVars: map[string]string{"VERSION": "3.10", "DEBUG": "no", "EMPTY": ""}},
			Files:     []warren.BlueprintFile{{Path: "/srv", Source: "./src"}},
			Setup:     []warren.BlueprintStep{{Run: "pip install x"}, {File: &warren.BlueprintFile{Path: "/bin/go", Mode: 0o755, Content: "one\ntwo\n"}}},
			Start:     "serve", Ready: "true", ReadyTimeoutSeconds: 120, Pool: 3,
		})
		testenv.Fails(t, f.Locate(warren.Invalidf("setup.1.source", "no good")), warren.ErrInvalid, "b.yaml:12: no good")
		testenv.Fails(t, f.Locate(warren.Invalidf("mem_bytes", "too much")), warren.ErrInvalid, "b.yaml:3: too much")
	}
}

func TestAMistypedFileGetsTheLineAndTheCause(t *testing.T) {
	for text, says := range map[string]string{
		"imgae: x":                            `:2: the blueprint has no key "imgae"; did you mean "image"?`,
		"memory: 1G":                          `:2: the blueprint has no key "memory"; check its indentation`,
		"resources:\n  memory: 512":           ":3: memory needs a unit, as in 512MiB or 512GiB",
		"resources:\n  disk: 8589934592":      ":3: disk needs a unit",
		"resources:\n  memory: 512B":          `:3: memory needs a size like 512MiB or 2GiB, not "512B"`,
		"ready_timeout: 5":                    ":2: ready_timeout needs a unit, as in 5s or 5m",
		"resources:\n  vcpus: 0.5":            ":3: vcpus needs a whole number",
		"resources: big":                      `:2: resources needs lines of "key: value"`,
		"name: again":                         ":2: name is already set on line 1",
		"setup: make":                         ":2: setup needs a list",
		"setup:\n- echo note: this":           ":3: a step is a command, or a file with a path; if this is text",
		"setup:\n- [ -f x ]":                  ":3: a step needs one value",
		"setup:\n- ! grep x y":                ":3: a step needs one value",
		"setup:\n- a\n\t- b":                  "line 4: found a tab character that violates indentation; indent with spaces",
		"setup:\n  - a\n  - b\n - c\npool: 1": "line 5: did not find expected key",
		"pool: 1\nstart: \"open\nready: x":    "line 3: found unexpected end of stream",
		"pool: 1\nstart: *.sh\nready: x":      "line 3: ",
		"files:\n- path: /a":                  ":3: a file needs its path in the sandbox, and a source or content",
		"files:\n- {path: /a, mode: 99}":      ":3: mode needs permissions like 644",
		"env:\n- A=b":                         `:3: env needs lines of "key: value"`,
		"ready_timeout: soon":                 ":2: ready_timeout needs a time",
		"---\nname: other":                    ":3: a second YAML document",
	} {
		_, err := read(t, "name: app\n"+text+"\n")
		testenv.Fails(t, err, warren.ErrInvalid, says)
	}
	_, err := read(t, "# nothing yet\n")
	testenv.Fails(t, err, warren.ErrInvalid, ":1: name is missing")
}

func TestTheExamplesAreWellFormed(t *testing.T) {
	for _, name := range []string{"pandas", "coding"} {
		f, err := Read("../../../examples/" + name + "/blueprint.yaml")
		testenv.Must(t, err)
		testenv.Equal(t, "its name", f.Spec.Name, name)
	}
}
