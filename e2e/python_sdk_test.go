package e2e

import (
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/client"
)

const pythonTests = "../sdk/python/tests"

// pytestAs runs tests of the package in sdk/python, from its source.
func pytestAs(u *user, env []string, args ...string) {
	u.t.Helper()
	argv := append([]string{python(u.t), "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "pytest_asyncio.plugin", "--tb=short", "--durations=5"}, args...)
	// The other plugins that are installed take seconds to import.
	if output := runSDKAs(u, append(env, "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1"), argv...); !strings.Contains(output, " passed") {
		u.t.Error("no test ran")
	}
}

func TestThePythonPackage(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	agent, err := u.node.Admin.CreateKey(t.Context(), client.KeySpec{User: u.name, NoApprove: true})
	must(t, err)
	env := []string{"TEST_SITE=" + newSite("site").name, "TEST_AGENT_KEY=" + agent.Secret}
	pytestAs(u, env, pythonTests, "--ignore", pythonTests+"/test_examples.py", "--ignore", pythonTests+"/test_code.py")
}

func TestPythonExamples(t *testing.T) {
	t.Parallel()
	pytestAs(newUser(t, commonNode(t)), nil, pythonTests+"/test_examples.py")
}
