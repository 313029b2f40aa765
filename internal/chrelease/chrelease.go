// Package chrelease holds what Warren knows of Cloud Hypervisor's releases by name: where to get
// them, and their flaws. What a program can do is never taken from its name, but found by running it.
package chrelease

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"time"
)

// Program is the name of Cloud Hypervisor's executable.
const Program = "cloud-hypervisor"

// Download is a release's official static binary.
type Download struct{ Version, URL, SHA256 string }

var (
	// Preferred is the release that `warren setup` gets.
	Preferred = official("v54.1", "f9ffb9646783233d1f0fb09e77db1fca66499d1041e63bc011b90683c0d49933")
	// Fallback is the release that Warren's tests have run. It stands in if Preferred fails on a host.
	Fallback = official("v53.0", "448af3d4e59b22c2987f7df94c213ad40fb53a10d437e42b5ee6c4fce7c29ecc")
)

// Unrecorded is the release of a machine or of saved memory that names none.
const Unrecorded = "v53.0"

func official(version, sha256 string) Download {
	url := "https://github.com/cloud-hypervisor/cloud-hypervisor/releases/download/" + version + "/cloud-hypervisor-static"
	return Download{Version: version, URL: url, SHA256: sha256}
}

var (
	// Builds of one release name themselves v53.0, v53.0.0, v53.0-0-g1a2b3c or v53.0-dirty.
	selfDescription = regexp.MustCompile(`^cloud-hypervisor (v\d{1,6}\.\d{1,6})\b`)
	versionNumbers  = regexp.MustCompile(`^v(\d+)\.(\d+)$`)
)

// Of asks a program which release it is. The answer has the form v53.0.
func Of(ctx context.Context, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, "--version")
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s doesn't run: %w", path, err)
	}
	match := selfDescription.FindSubmatch(out)
	if match == nil {
		return "", fmt.Errorf("%s is not Cloud Hypervisor: it calls itself %.80q", path, out)
	}
	return string(match[1]), nil
}

// Compare orders two releases, the older first.
func Compare(a, b string) int {
	majorA, minorA := numbers(a)
	majorB, minorB := numbers(b)
	if majorA != majorB {
		return majorA - majorB
	}
	return minorA - minorB
}

// numbers returns a release's numbers, which are zero for what is no release.
func numbers(version string) (major, minor int) {
	match := versionNumbers.FindStringSubmatch(version)
	if match == nil {
		return 0, 0
	}
	major, _ = strconv.Atoi(match[1])
	minor, _ = strconv.Atoi(match[2])
	return major, minor
}

// PmemFlaw describes a release's known flaw in virtio-pmem. It is empty if there is none.
func PmemFlaw(version string) string {
	if Compare(version, "v53.1") >= 0 && version != "v54.0" {
		return ""
	}
	return "Cloud Hypervisor " + version + " has a use-after-free in virtio-pmem (GHSA-3r3x-6hgg-2m38)"
}
