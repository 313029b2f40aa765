package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

// runSDK runs a program that is given nothing of the node's but the two variables.
func runSDK(t *testing.T, env []string, argv ...string) string {
	t.Helper()
	return runSDKAs(newUser(t, commonNode(t)), env, argv...)
}

func runSDKAs(u *user, env []string, argv ...string) string {
	t := u.t
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Env = append(env, "PATH="+os.Getenv("PATH"), "HOME="+t.TempDir(), "TMPDIR="+t.TempDir(), "PYTHONDONTWRITEBYTECODE=1",
		"LANGSMITH_ENDPOINT="+u.node.Endpoint, "LANGSMITH_API_KEY="+u.key)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	t.Logf("%s", output)
	return string(output)
}

func python(t *testing.T) string { return filepath.Join(testenv.SDK(t), "venv/bin/python") }

func TestReadmeProgramPrintsTheGuestsKernel(t *testing.T) {
	program, err := os.ReadFile("sdk/readme.py")
	must(t, err)
	readme, err := os.ReadFile("../README.md")
	must(t, err)
	contains(t, string(readme), string(program))

	a, err := assets.Load(testenv.Assets(t))
	must(t, err)
	t.Log("driver:", testenv.VMM())
	contains(t, runSDK(t, nil, python(t), "-W", "ignore", "sdk/readme.py"), strings.TrimPrefix(a.KernelSource, "linux-image-"))
}

// privateImage returns the variables that tell an SDK's tests of an image to pull.
func privateImage(t *testing.T) []string {
	registry := testimage.NewRegistry(t, true)
	ref := registry.Push(t, "team/tool:1", testimage.Image(t, v1.Config{Env: []string{"FROM_IMAGE=yes"}}, testimage.Gzip(t, testimage.BusyBox(t, "sh")...)))
	return []string{"TEST_IMAGE=" + ref, "TEST_REGISTRY=" + registry.Host, "TEST_USERNAME=" + testimage.Username, "TEST_PASSWORD=" + testimage.Password}
}

func pytest(t *testing.T, env []string, file string) {
	if output := runSDK(t, env, python(t), "-m", "pytest", "-q", "-rxXs", "-p", "no:cacheprovider", "--tb=short", file); !strings.Contains(output, " passed") {
		t.Error("no test ran")
	}
}

func TestPythonSDK(t *testing.T) {
	t.Parallel()
	testenv.SDK(t)
	pytest(t, privateImage(t), "sdk/test_python.py")
}

func TestDeepAgentsStandardSuite(t *testing.T) {
	t.Parallel()
	pytest(t, nil, "sdk/test_deepagents.py")
}

func TestJavaScriptSDK(t *testing.T) {
	t.Parallel()
	modules := filepath.Join(testenv.SDK(t), "js/node_modules")
	source, err := os.ReadFile("sdk/javascript.test.js")
	must(t, err)
	// A plain install lacks the optional ws package, and then runs commands over HTTP.
	for _, ws := range []string{"with", "without"} {
		t.Run(ws+" ws", func(t *testing.T) {
			dir := t.TempDir()
			must(t, os.Mkdir(filepath.Join(dir, "node_modules"), 0o755))
			packages, err := os.ReadDir(modules)
			must(t, err)
			for _, p := range packages {
				if p.Name() != "ws" || ws == "with" {
					must(t, os.Symlink(filepath.Join(modules, p.Name()), filepath.Join(dir, "node_modules", p.Name())))
				}
			}
			file := filepath.Join(dir, "test.mjs")
			must(t, os.WriteFile(file, source, 0o644))
			env := []string{"TEST_WS=" + ws}
			if ws == "with" {
				env = append(env, privateImage(t)...)
			}
			if output := runSDK(t, env, "node", "--preserve-symlinks", file); !regexp.MustCompile(`pass [1-9]`).MatchString(output) {
				t.Error("no test ran")
			}
		})
	}
}
