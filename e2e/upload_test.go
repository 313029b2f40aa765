package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/loopfs"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAnAcknowledgedUploadOutlastsAPowerCut(t *testing.T) {
	t.Parallel()
	n := nodeOn(t, "xfs", 3<<30)
	u := newUser(t, n)
	// Each has a sandbox to itself, or a later sync would save an earlier file.
	cases := []struct{ what, prepare, path string }{
		{"a file in new directories", "true", "/usr/share/new/parents/file"},
		{"a file of the image that is written in place", "chmod 666 /etc/issue", "/etc/issue"},
	}
	sandboxes := []warren.Sandbox{
		u.create(client.SandboxSpec{}),
		u.create(client.SandboxSpec{RunConfig: warren.RunConfig{User: "nobody"}}),
	}
	for i, c := range cases {
		prepare := client.Command{Line: c.prepare + " && sync", RunConfig: warren.RunConfig{User: "root"}}
		result, err := u.Run(t.Context(), sandboxes[i].ID, prepare)
		must(t, err)
		testenv.Equal(t, "the preparation", result.ExitCode, 0)
	}
	machines := hypervisors(n)
	for i, c := range cases {
		must(t, u.Upload(t.Context(), sandboxes[i].ID, c.path, strings.NewReader(c.what), client.UploadOptions{}))
	}

	n.Signal(syscall.SIGKILL)
	for _, dir := range machines {
		pid, err := strconv.Atoi(filepath.Base(dir))
		must(t, err)
		must(t, syscall.Kill(pid, syscall.SIGKILL))
	}
	testenv.Eventually(t, "the machines have ended", func() bool {
		for _, dir := range machines {
			if _, err := os.Stat(filepath.Join(dir, "fd/0")); err == nil {
				return false
			}
		}
		return true
	})
	must(t, loopfs.CutPower(n.DataDir()))
	must(t, n.Start(t.Context()))
	for i, c := range cases {
		testenv.Eventually(t, "the sandbox is seen to have stopped", func() bool { return u.status(sandboxes[i]) == warren.SandboxStopped })
		testenv.Equal(t, c.path, u.sh(sandboxes[i], "cat "+c.path+" || true"), c.what)
	}
}
