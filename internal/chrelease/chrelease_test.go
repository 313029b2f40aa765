package chrelease_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren/internal/chrelease"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestBuildsOfOneReleaseHaveOneName(t *testing.T) {
	ask := func(says string) (string, error) {
		path := filepath.Join(t.TempDir(), chrelease.Program)
		testenv.Must(t, os.WriteFile(path, []byte("#!/bin/sh\necho '"+says+"'\n"), 0o755))
		return chrelease.Of(t.Context(), path)
	}
	for _, spelling := range []string{"v53.0", "v53.0.0", "v53.0-0-g1a2b3c", "v53.0-dirty", "v53.0\nMigration Protocol Versions: 0"} {
		version, err := ask("cloud-hypervisor " + spelling)
		testenv.Must(t, err)
		testenv.Equal(t, spelling, version, "v53.0")
	}
	_, err := ask("firecracker v1.9")
	testenv.Fails(t, err, nil, "not Cloud Hypervisor", "firecracker")
}

func TestOnlyReleasesWithTheFixHaveSoundPmem(t *testing.T) {
	for version, flawed := range map[string]bool{
		"v52.1": true, "v53.0": true, "v54.0": true, "": true,
		"v53.1": false, "v53.10": false, "v54.1": false, "v55.0": false, "v100.0": false,
	} {
		testenv.Equal(t, version, chrelease.PmemFlaw(version) != "", flawed)
	}
}
