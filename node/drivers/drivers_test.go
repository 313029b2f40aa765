package drivers

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/hostcheck"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/cloudhypervisor"
)

func configOf(t *testing.T, log *strings.Builder) Config {
	a, err := assets.Load(testenv.Assets(t))
	testenv.Must(t, err)
	return Config{
		Assets: a, GuestBinary: filepath.Join(testenv.Bin(t), "warren-guest"), DataDir: t.TempDir(),
		BootTimeout: 5 * time.Minute, Log: slog.New(slog.NewTextHandler(log, nil)),
	}
}

func TestABuildIsTakenForWhatItDoesWhateverItsName(t *testing.T) {
	var log strings.Builder
	c := configOf(t, &log)
	var version string
	c.Assets.Hypervisor, version = testenv.RenamedHypervisor(t)
	for range 2 {
		driver, err := Open(t.Context(), CloudHypervisor, c)
		testenv.Must(t, err)
		testenv.Equal(t, "its release", driver.Traits().Version, version)
		testenv.Equal(t, "its root device", vmm.RootAuto.On(driver.Traits()), vmm.RootPmem)
	}
	t.Log(log.String())
	testenv.Equal(t, "times that it was tested", strings.Count(log.String(), "testing Cloud Hypervisor"), 1)
	_, err := os.Stat(filepath.Join(c.DataDir, trialDir))
	testenv.Fails(t, err, os.ErrNotExist)
}

func TestAProgramThatOnlyPrintsTheVersionIsRefusedForTheFallback(t *testing.T) {
	var log strings.Builder
	c := configOf(t, &log)
	var version string
	c.Assets.Fallback, version = testenv.Hypervisor(t)
	c.Assets.Hypervisor = testenv.Impostor(t)
	driver, err := Open(t.Context(), CloudHypervisor, c)
	testenv.Must(t, err)
	testenv.Equal(t, "the release", driver.Traits().Version, version)
	testenv.Contains(t, log.String(), "falling back to Cloud Hypervisor "+version, "v54.1", "is refused: it failed to boot a guest")
}

func TestANodeOnAFullDiskStartsWithoutTheTest(t *testing.T) {
	var log strings.Builder
	c := configOf(t, &log)
	c.Assets.Hypervisor, _ = testenv.Hypervisor(t)
	c.DataDir, c.Retest = testenv.Filesystem(t, "ext4", 64<<20), true
	driver, err := Open(t.Context(), CloudHypervisor, c)
	testenv.Must(t, err)
	testenv.Equal(t, "its root device", vmm.RootAuto.On(driver.Traits()), vmm.RootBlock)
	testenv.Contains(t, log.String(), "untested until the node's next start")
}

func TestAHostWithoutKVMLeavesABuildUntestedAndStillRefusesAScript(t *testing.T) {
	c := configOf(t, &strings.Builder{})
	_, err := c.Qualify(t.Context(), fakeBuild(t, "v54.1", ""))
	testenv.Fails(t, err, nil, "is refused", "not a compiled program")
	if hostcheck.KVM() == nil {
		return
	}
	_, err = c.Qualify(t.Context(), cloudhypervisor.Build{Path: "/proc/self/exe", Version: "v54.1"})
	testenv.Fails(t, err, ErrUntested, "the first node that starts with it will test it")
}

func fakeBuild(t *testing.T, version, remark string) cloudhypervisor.Build {
	path := filepath.Join(t.TempDir(), "cloud-hypervisor")
	testenv.Must(t, os.WriteFile(path, []byte("#!/bin/sh\necho cloud-hypervisor "+version+" # "+remark+"\n"), 0o755))
	build, err := Identify(t.Context(), path)
	testenv.Must(t, err)
	return build
}

func TestABuildStaysUntilNothingNeedsIt(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	c := Config{Assets: &assets.Assets{}, DataDir: t.TempDir(), Log: slog.New(slog.DiscardHandler)}
	first, rebuilt, second := fakeBuild(t, "v53.0", "first"), fakeBuild(t, "v53.0", "rebuilt"), fakeBuild(t, "v54.1", "")
	keep := func(current cloudhypervisor.Build, needs []Need, want ...cloudhypervisor.Build) {
		t.Helper()
		driver, older, err := c.Keep(t.Context(), cloudhypervisor.New(current, cloudhypervisor.Methods{}), needs)
		testenv.Must(t, err)
		drivers := append([]vmm.Driver{driver}, older...)
		testenv.Equal(t, "drivers and copies", []int{len(drivers), len(c.kept())}, []int{len(want), len(want)})
		for i, d := range drivers {
			path, _ := d.Command(vmm.Plan{})
			testenv.Contains(t, path, c.DataDir, want[i].Digest)
		}
	}
	ofRelease := Need{Release: "cloud-hypervisor 53.0"}
	ofFirst := Need{Release: ofRelease.Release, Build: first.Digest}

	keep(first, nil, first)
	keep(rebuilt, []Need{ofRelease, ofFirst}, rebuilt, first)
	keep(second, []Need{ofFirst, ofRelease, {Release: "qemu 7.2"}}, second, first)
	keep(second, []Need{ofRelease}, second, first)
	keep(second, nil, second)
	// Only a running machine has it now.
	running := Need{Release: ofRelease.Release, Program: rebuilt.Path, Version: "v53.0"}
	keep(second, []Need{running}, second, rebuilt)
	keep(second, nil, second)
	// A guest has had its hypervisor execute something else.
	ran := filepath.Join(t.TempDir(), "ran")
	testenv.Must(t, os.WriteFile(rebuilt.Path, []byte("#!/bin/sh\n: >"+ran+"\necho cloud-hypervisor v53.0\n"), 0o755))
	keep(second, []Need{{Release: running.Release, Program: running.Program, Version: running.Version, Build: rebuilt.Digest}}, second)
	testenv.Must(t, os.Chmod(rebuilt.Path, 0o777))
	keep(second, []Need{running}, second)
	_, err := os.Stat(ran)
	testenv.Fails(t, err, os.ErrNotExist)
	// Memory from before nodes kept copies finds its release in the assets.
	c.Assets.Fallback = first.Path
	keep(second, []Need{ofRelease}, second, first)
}
