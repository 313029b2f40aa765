package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestHarborScoresItsOracleOnEachKindOfTask(t *testing.T) {
	harbor := os.Getenv("WARREN_TEST_HARBOR")
	if harbor == "" {
		t.Skip("needs Harbor; run `sudo make test-harbor`")
	}
	n, registry := commonNode(t), newPublicRegistry(t)
	image := registry.publish(t, "programs:1", debianImage(t, "programs", v1.Config{}))
	// The node pulls the images of task.toml and of E2B's builds itself, from loopback.
	local := strings.Replace(image, registry.name, registry.Host, 1)
	tasks, err := os.ReadDir("harbor")
	must(t, err)
	score := func(t *testing.T, task, provider, base string) {
		u, dir := newUser(t, n), t.TempDir()
		copyTask(t, filepath.Join("harbor", task), filepath.Join(dir, "task"), map[string]string{
			"task.toml": local, "environment/Dockerfile": base, "environment/docker-compose.yaml": image,
		})
		runSDKAs(u, append(u.e2bEnv(), "HARBOR_TELEMETRY=0", "LITELLM_LOCAL_MODEL_COST_MAP=True"),
			harbor, "run", "-a", "oracle", "-e", provider, "--path", filepath.Join(dir, "task"), "--jobs-dir", filepath.Join(dir, "jobs"))
		testenv.Equal(t, "the reward", trialFile(t, dir, "verifier/reward.txt"), "1")
		testenv.Equal(t, "the exception", trialFile(t, dir, "exception.txt"), "")
	}
	for _, task := range tasks {
		t.Run(task.Name(), func(t *testing.T) { score(t, task.Name(), "langsmith", image) })
	}
	t.Run("dockerfile through E2B", func(t *testing.T) {
		// Harbor's own steps need more than BusyBox.
		score(t, "dockerfile", "e2b", registry.Push(t, "debian:1", debianImage(t, "docker", v1.Config{})))
	})
}

// copyTask puts an image in place of the word IMAGE in each of the files.
func copyTask(t *testing.T, from, to string, images map[string]string) {
	must(t, os.CopyFS(to, os.DirFS(from)))
	for name, image := range images {
		if text, err := os.ReadFile(filepath.Join(to, name)); err == nil {
			must(t, os.WriteFile(filepath.Join(to, name), []byte(strings.ReplaceAll(string(text), "IMAGE", image)), 0o644))
		}
	}
}

// trialFile is empty if the one trial has no such file.
func trialFile(t *testing.T, dir, name string) string {
	paths, err := filepath.Glob(filepath.Join(dir, "jobs/*/*", name))
	must(t, err)
	if len(paths) == 0 {
		return ""
	}
	text, err := os.ReadFile(paths[0])
	must(t, err)
	return strings.TrimSpace(string(text))
}
