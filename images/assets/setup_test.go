package assets

import (
	"crypto/sha256"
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
	"github.com/warren-sandbox/warren/internal/testenv"
)

func fakeHypervisor(version string) string {
	return "#!/bin/sh\necho cloud-hypervisor " + version + "\n"
}

func TestSetUpOfACopiedDirectoryFetchesOnlyWhatItLacks(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "copy")
	testenv.Must(t, exec.Command("cp", "-a", testenv.Assets(t), dir).Run())
	t.Setenv("PATH", t.TempDir())
	var (
		served   string
		requests int
		log      strings.Builder
	)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests++
		_, _ = fmt.Fprint(w, served)
	}))
	defer server.Close()
	genuine := fakeHypervisor("v53.0")
	run := func(c Config) (*Assets, error) {
		c.Dir, c.DebianMirror, c.Log = dir, server.URL, slog.New(slog.NewTextHandler(&log, nil))
		s := &setup{Config: c, release: release{url: server.URL, sha256: fmt.Sprintf("%x", sha256.Sum256([]byte(genuine)))}, keyring: debianKeyring}
		return s.run(t.Context())
	}

	served = genuine + "# changed on the way\n"
	a, err := run(Config{})
	testenv.Must(t, err)
	testenv.Contains(t, log.String(), "WARN", "sha256")
	_, err = a.Hypervisor(t.Context())
	testenv.Fails(t, err, warren.ErrNotFound, "warren setup")

	served = genuine
	for range 2 {
		a, err = run(Config{})
		testenv.Must(t, err)
		path, err := a.Hypervisor(t.Context())
		testenv.Must(t, err)
		testenv.Contains(t, path, dir)
	}
	testenv.Equal(t, "requests", requests, 2)

	other := filepath.Join(t.TempDir(), "cloud-hypervisor")
	testenv.Must(t, os.WriteFile(other, []byte(fakeHypervisor("v54.0")), 0o755))
	_, err = run(Config{Hypervisor: other})
	testenv.Fails(t, err, nil, "v54.0", "v53.0")
	_, err = run(Config{Kernel: other})
	testenv.Fails(t, err, warren.ErrInvalid, "--kernel")
	_, err = Load(dir)
	testenv.Must(t, err)

	testenv.Must(t, os.Truncate(a.Kernel, 1))
	_, err = Load(dir)
	testenv.Fails(t, err, warren.ErrNotFound, "incomplete", "warren setup --assets-dir "+dir)
}
