package assets

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/chrelease"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func fakeHypervisor(version string) string {
	return "#!/bin/sh\necho cloud-hypervisor " + version + "\n"
}

// mirror serves the hypervisors' releases to a setup, in a copy of the tests' assets.
type mirror struct {
	dir      string
	url      string
	served   map[string]string
	requests int
	log      strings.Builder
	// unfit is the error for a program that the operator names.
	unfit error
}

func newMirror(t *testing.T) *mirror {
	m := &mirror{dir: filepath.Join(t.TempDir(), "copy"), served: map[string]string{"/v54.1": fakeHypervisor("v54.1"), "/v53.0": fakeHypervisor("v53.0")}}
	testenv.Must(t, exec.Command("cp", "-a", testenv.Assets(t), m.dir).Run())
	t.Setenv("PATH", t.TempDir())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.requests++
		_, _ = fmt.Fprint(w, m.served[r.URL.Path])
	}))
	t.Cleanup(server.Close)
	m.url = server.URL
	return m
}

func (m *mirror) run(t *testing.T, c Config) (*Assets, error) {
	c.Dir, c.DebianMirror, c.Log = m.dir, m.url, slog.New(slog.NewTextHandler(&m.log, nil))
	c.CheckHypervisor = func(context.Context, *Assets, string) error { return m.unfit }
	release := func(version string) chrelease.Download {
		return chrelease.Download{Version: version, URL: m.url + "/" + version, SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(fakeHypervisor(version))))}
	}
	s := &setup{Config: c, preferred: release("v54.1"), fallback: release("v53.0"), keyring: debianKeyring}
	return s.run(t.Context())
}

// expect runs a setup, and checks the releases that it leaves.
func (m *mirror) expect(t *testing.T, c Config, hypervisor, fallback string) {
	t.Helper()
	a, err := m.run(t, c)
	testenv.Must(t, err)
	first, _ := chrelease.Of(t.Context(), a.Hypervisor)
	second, _ := chrelease.Of(t.Context(), a.Fallback)
	testenv.Equal(t, "the hypervisor and its fallback", []string{first, second}, []string{hypervisor, fallback})
}

func ownHypervisor(t *testing.T, version string) string {
	path := filepath.Join(t.TempDir(), "cloud-hypervisor")
	testenv.Must(t, os.WriteFile(path, []byte(fakeHypervisor(version)+"# built here\n"), 0o755))
	return path
}

func TestSetUpOfACopiedDirectoryFetchesOnlyWhatItLacks(t *testing.T) {
	m := newMirror(t)
	m.served["/v54.1"] += "# changed on the way\n"
	m.expect(t, Config{}, "", "v53.0")
	testenv.Contains(t, m.log.String(), "WARN", "sha256")

	m.served["/v54.1"] = fakeHypervisor("v54.1")
	for range 2 {
		m.expect(t, Config{}, "v54.1", "v53.0")
	}
	testenv.Equal(t, "requests", m.requests, 3)

	other := ownHypervisor(t, "v55.0")
	m.unfit = errors.New("it failed to boot a guest")
	_, err := m.run(t, Config{Hypervisor: other})
	testenv.Fails(t, err, warren.ErrInvalid, "failed to boot")
	_, err = m.run(t, Config{Hypervisor: "/bin/true"})
	testenv.Fails(t, err, warren.ErrInvalid, "not Cloud Hypervisor")
	_, err = m.run(t, Config{Kernel: other})
	testenv.Fails(t, err, warren.ErrInvalid, "--kernel")
	m.expect(t, Config{}, "v54.1", "v53.0")

	a, err := Load(m.dir)
	testenv.Must(t, err)
	testenv.Must(t, os.Truncate(a.Kernel, 1))
	_, err = Load(m.dir)
	testenv.Fails(t, err, warren.ErrNotFound, "incomplete", "warren setup --assets-dir "+m.dir)
}

func TestSetUpKeepsTheReleaseThatOldMemoryNeedsAndTheOperatorsChoice(t *testing.T) {
	m := newMirror(t)
	// This is how an earlier release left the directory.
	t.Setenv("PATH", filepath.Dir(ownHypervisor(t, "v53.0")))
	m.served["/v54.1"] = ""
	m.expect(t, Config{}, "v53.0", "")
	t.Setenv("PATH", t.TempDir())
	m.served["/v54.1"], m.requests = fakeHypervisor("v54.1"), 0
	m.expect(t, Config{}, "v54.1", "v53.0")
	testenv.Equal(t, "requests", m.requests, 1)

	for _, c := range []Config{{Hypervisor: m.url + "/v53.0"}, {Hypervisor: m.url + "/v53.0"}, {}} {
		m.expect(t, c, "v53.0", "v53.0")
	}
	testenv.Contains(t, m.log.String(), "GHSA", "--refresh replaces it")
	m.expect(t, Config{Hypervisor: ownHypervisor(t, "v55.0")}, "v55.0", "v53.0")
	m.expect(t, Config{}, "v55.0", "v53.0")
	testenv.Equal(t, "requests", m.requests, 2)
}

func TestFailedInstallLeavesEveryPartThatTheManifestNames(t *testing.T) {
	m := newMirror(t)
	m.expect(t, Config{}, "v54.1", "v53.0")
	m.expect(t, Config{Hypervisor: ownHypervisor(t, "v53.0")}, "v53.0", "v53.0")

	// The next install would make that build the fallback, and can't write the manifest.
	manifest := filepath.Join(m.dir, manifestFile)
	blockManifest := func(context.Context, *Assets, string) error {
		testenv.Must(t, os.Rename(manifest, manifest+".aside"))
		return os.Mkdir(manifest, 0o755)
	}
	c := Config{Dir: m.dir, DebianMirror: m.url, Hypervisor: ownHypervisor(t, "v55.0"), CheckHypervisor: blockManifest}
	s := &setup{Config: c, fallback: chrelease.Download{Version: "v53.0"}}
	_, err := s.run(t.Context())
	testenv.Fails(t, err, nil, manifestFile)

	testenv.Must(t, os.Remove(manifest))
	testenv.Must(t, os.Rename(manifest+".aside", manifest))
	_, err = Load(m.dir)
	testenv.Must(t, err)
}
