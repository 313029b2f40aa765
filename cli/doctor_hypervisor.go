package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/node/vmm"
)

// maxListed bounds the ids in one finding.
const maxListed = 20

// hypervisorFindings says whether Cloud Hypervisor works, and then what else there is to know of it.
type hypervisorFindings struct {
	finding
	remarks []finding
}

// examineHypervisor tests the builds that a node would try. lacking is the status if none works.
func examineHypervisor(ctx context.Context, builds drivers.Config, dataDir, lacking string) (found hypervisorFindings) {
	const check = "Cloud Hypervisor"
	oneLine := func(err error) string { return strings.ReplaceAll(err.Error(), "\n", "; ") }
	if builds.Assets.Dir == "" {
		found.finding = finding{check, lacking, "it can't be tested without the assets; run `sudo warren setup`"}
		return found
	}
	if _, err := os.Stat(dataDir); err == nil {
		builds.DataDir = dataDir
	}
	driver, refusals, err := builds.Choose(ctx)
	if err != nil {
		found.finding = finding{check, lacking, oneLine(err)}
		return found
	}
	traits := driver.Traits()
	found.finding = finding{check, fine, fmt.Sprintf("%s boots, clones, captures and restores; %s", traits.Version, traits.Methods)}
	if len(refusals) > 0 {
		detail := traits.Version + " stands in, because " + oneLine(errors.Join(refusals...))
		found.remarks = append(found.remarks, finding{"fallback", warning, detail})
	}
	device := finding{"root device", fine, fmt.Sprintf("auto picks %s", vmm.RootAuto.On(traits))}
	switch {
	case traits.PmemFlaw != "":
		device.Detail += ", because " + traits.PmemFlaw
	case !traits.PmemWorks:
		device.Status = warning
		device.Detail += ", because pmem failed its test here"
	}
	found.remarks = append(found.remarks, device)
	return found
}

// examineMemory says which releases a node's sandboxes and snapshots need, and which of them have a flawed device.
func examineMemory(dataDir string) (findings []finding) {
	releases := map[string]int{}
	flawed := map[string][]string{}
	var flaw string
	for _, m := range node.MemoryIn(dataDir) {
		releases[m.Release()]++
		if m.Flaw() != "" {
			flaw = m.Flaw()
			flawed[m.Of] = append(flawed[m.Of], m.ID)
		}
	}
	var counts []string
	for _, release := range slices.Sorted(maps.Keys(releases)) {
		counts = append(counts, fmt.Sprintf("%d on %s", releases[release], release))
	}
	if len(counts) > 0 {
		findings = append(findings, finding{"machines and saved memory", fine, strings.Join(counts, ", ")})
	}
	for _, kind := range []struct{ of, check, remedy string }{
		{"sandbox", "sandboxes on pmem", "`warren stop --shut-down ID` and `warren start ID` move one off, and end its processes"},
		{"snapshot", "snapshots on pmem", "apply its blueprint again, or capture it again from a sandbox that has booted from its disk"},
	} {
		if ids := flawed[kind.of]; len(ids) > 0 {
			findings = append(findings, finding{kind.check, warning, fmt.Sprintf("%s; %s: %s", flaw, kind.remedy, listed(ids))})
		}
	}
	return findings
}

func listed(ids []string) string {
	if len(ids) <= maxListed {
		return strings.Join(ids, " ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(ids[:maxListed], " "), len(ids)-maxListed)
}
