package e2e

import (
	"crypto/rand"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// e2bEnv returns the variables that `warren env` prints for a user.
func (u *user) e2bEnv() (env []string) {
	for line := range strings.Lines(u.cli().ok("env")) {
		if assignment, found := strings.CutPrefix(strings.TrimSpace(line), "export E2B_"); found {
			env = append(env, "E2B_"+strings.ReplaceAll(assignment, "'", ""))
		}
	}
	return env
}

// pytestE2B runs files of the directory e2b with that Python.
func (u *user) pytestE2B(python string, env []string, files ...string) {
	u.t.Helper()
	argv := []string{python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "--durations=5"}
	for _, file := range files {
		argv = append(argv, filepath.Join("e2b", file))
	}
	env = slices.Concat(u.e2bEnv(), env, []string{"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1"})
	contains(u.t, runSDKAs(u, env, argv...), " passed")
}

// e2bParts returns a path in the directory that `make test-e2b` fills. That also builds the Jupyter image.
func e2bParts(t *testing.T, name string) string {
	dir := os.Getenv("WARREN_TEST_E2B")
	if dir == "" {
		t.Skip("needs the Jupyter image and more SDKs; run `sudo make test-e2b`")
	}
	return filepath.Join(dir, name)
}

func TestCoreE2BsSDKWorksInsideASandbox(t *testing.T) {
	t.Parallel()
	newUser(t, commonNode(t)).pytestE2B(python(t), nil, "test_inside.py")
}

func TestCoreE2BsSDKPausesForksAndKeepsSecretsOut(t *testing.T) {
	t.Parallel()
	site, other, secret := newSite("site"), newSite("other"), "tok_"+rand.Text()
	u := newUser(t, commonNode(t))
	u.pytestE2B(python(t), []string{"TEST_SITE=" + site.name, "TEST_OTHER_SITE=" + other.name, "TEST_SECRET=" + secret}, "test_sandboxes.py")
	testenv.Equal(t, "what the first site got", site.took(), []string{"/allowed Bearer " + secret})
	testenv.Equal(t, "what the other got", other.took(), []string{"/allowed"})
	timeouts, _, err := u.Events(t.Context(), client.EventQuery{Type: "sandbox.timed_out"})
	must(t, err)
	testenv.Equal(t, "timeouts in the audit log", len(timeouts), 2)
}

func TestLongE2BsSDKBuildsTemplatesAndSharesVolumes(t *testing.T) {
	t.Parallel()
	newUser(t, commonNode(t)).pytestE2B(python(t), privateImage(t), "test_templates.py")
}

func TestE2BsCodeInterpreter(t *testing.T) {
	newUser(t, commonNode(t)).pytestE2B(e2bParts(t, "new/bin/python"), nil, "test_code.py", "test_code_template.py")
}

// The older code interpreter knows only host names, so this node is behind a proxy that has their certificates.
func TestE2BsOlderSDKAndItsFrameworksWorkByHostNames(t *testing.T) {
	old, domain := e2bParts(t, "old/bin/python"), newHostName("sandboxes")
	n := ownNode(t, t.TempDir(), "--service-domain", domain, "--public-url", "https://api."+domain, "--default-memory", "1GiB")
	must(t, n.AwaitReady(t.Context()))
	endpoint, err := url.Parse(n.Endpoint)
	must(t, err)
	world.Host("*."+domain, httputil.NewSingleHostReverseProxy(endpoint).ServeHTTP)
	env := []string{"E2B_DOMAIN=" + domain, "E2B_API_URL=", "E2B_SANDBOX_URL=", "E2B_VOLUME_API_URL=", "SSL_CERT_FILE=" + worldCA}
	newUser(t, n).pytestE2B(old, env, "test_inside.py", "test_code.py", "test_frameworks.py")
}

func TestE2BsJavaScriptSDKs(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Symlink(e2bParts(t, "js/node_modules"), filepath.Join(dir, "node_modules")))
	source, err := os.ReadFile("e2b/e2b.test.js")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "test.mjs"), source, 0o644))
	u := newUser(t, commonNode(t))
	if output := runSDKAs(u, u.e2bEnv(), "node", filepath.Join(dir, "test.mjs")); !regexp.MustCompile(`pass [1-9]`).MatchString(output) {
		t.Error("no test ran")
	}
}

func TestE2BsKernelsServeOurOwnClients(t *testing.T) {
	e2bParts(t, "")
	u := newUser(t, commonNode(t))
	pytestAs(u, nil, pythonTests+"/test_code.py")

	contains(t, u.tool("create_sandbox", map[string]any{"name": "notebook", "snapshot": warren.JupyterSnapshot}), "notebook")
	run := func(code string, seconds int) string {
		return u.tool("run_code", map[string]any{"sandbox": "notebook", "code": code, "timeout_seconds": seconds})
	}
	contains(t, run("x = 21\nwhile True: pass", 3), `"isError":true`, "timeout of 3 s")
	contains(t, run("import matplotlib.pyplot as plt; plt.plot([x]); 2 * x", 600), `results ---\n42`, `"mimeType":"image/png"`)
}

func TestClusterServesE2BsSDKThroughAnyNode(t *testing.T) {
	f := newFleet(t)
	a, b, _ := f.three()
	// A node that takes no sandboxes has to pass every request on.
	a.admin(t).cli().ok("node", "drain", a.name)
	u := newUser(t, b.Node).via(a)
	u.pytestE2B(python(t), nil, "test_inside.py", "test_sandboxes.py::test_a_process_lives_through_a_pause_a_fork_and_a_snapshot",
		"test_templates.py::test_a_build_has_each_kind_of_step_and_reuses_them",
		"test_templates.py::test_a_volume_is_shared_by_the_api_and_a_sandbox")

	// Builds of one name share their uploads, so they must come to one node however they arrive.
	var opening sync.WaitGroup
	for _, m := range f.nodes[1:] {
		opening.Go(func() { u.via(m).expect("POST", "/e2b/v3/templates", `{"name": "raced"}`, http.StatusAccepted) })
	}
	opening.Wait()
	uploads := map[string]bool{}
	for _, m := range f.nodes {
		found := u.via(m).expect("GET", "/e2b/templates/raced/files/hash", "", http.StatusCreated).body
		uploads[regexp.MustCompile(`uploads/[\w-]+`).FindString(found)] = true
	}
	testenv.Equal(t, "the builds that take its files", len(uploads), 1)
}
