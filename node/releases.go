package node

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/chrelease"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/node/ownfs"
	"github.com/warren-sandbox/warren/node/vmm"
)

// Memory is a running machine, or saved memory, in a data directory.
type Memory struct {
	vmm.Saved
	// Of is "sandbox", "snapshot" or "replica", and ID says which.
	Of, ID string
	// Program is a running machine's executable.
	Program string
}

// Flaw describes a known flaw in a device that it has. It is empty if there is none.
func (m Memory) Flaw() string {
	if !m.RootOnPmem || m.VMM != drivers.CloudHypervisor {
		return ""
	}
	return chrelease.PmemFlaw(m.VMMVersion)
}

// MemoryIn lists all that depends on a hypervisor's release in a data directory, whether or not its node runs.
func MemoryIn(dataDir string) (all []Memory) {
	dataDir = ownfs.Locate(dataDir)
	glob := func(pattern string) []string {
		names, _ := fs.Glob(os.DirFS(dataDir), pattern)
		return names
	}
	for _, name := range glob(sandboxesDir + "/*/machine-*") {
		saved, program, running := vmm.RunningIn(filepath.Join(dataDir, name))
		if !running {
			continue
		}
		if saved.VMM == drivers.CloudHypervisor {
			saved.VMMVersion = cmp.Or(saved.VMMVersion, chrelease.Unrecorded)
		}
		all = append(all, Memory{Saved: saved, Of: "sandbox", ID: strings.Split(name, "/")[1], Program: program})
	}
	for _, place := range []struct{ of, pattern string }{
		{"sandbox", sandboxesDir + "/*/saved"}, {"snapshot", snapshotsDir + "/*"},
		{"replica", replicasDir + "/*/*"}, {"replica", quarantineDir + "/*"}, {"replica", quarantineDir + "/*/saved"},
	} {
		for _, name := range glob(place.pattern) {
			if memory := capture.MemoryIn(filepath.Join(dataDir, name)); memory != nil {
				memory.Diff = nil
				all = append(all, Memory{Saved: memory.Saved, Of: place.of, ID: strings.Split(name, "/")[1]})
			}
		}
	}
	return all
}

// keepReleases readies the hypervisors that this node's memory needs, and those that other nodes use,
// since their sandboxes can come here. It runs before any machine is started or saved.
func (n *Node) keepReleases(ctx context.Context) (current vmm.Driver, older []vmm.Driver, err error) {
	var needs []drivers.Need
	flawed := 0
	for _, m := range MemoryIn(n.cfg.Dir) {
		if m.VMM != drivers.CloudHypervisor {
			continue
		}
		needs = append(needs, drivers.Need{Release: m.Release(), Build: m.VMMBuild, Program: m.Program, Version: m.VMMVersion})
		n.ownReleases = append(n.ownReleases, m.Release())
		if m.Flaw() != "" && m.Of != "replica" {
			flawed++
		}
	}
	if flawed > 0 {
		n.cfg.Log.Warn("sandboxes or snapshots have a root device with a known flaw; "+
			"`sudo warren doctor` lists them, and says how to move them off", "count", flawed)
	}
	for _, other := range n.cfg.Catalog.Members() {
		if other.Name == n.cfg.Catalog.Self() || other.Removed {
			continue
		}
		for _, release := range other.ReleasesInUse() {
			needs = append(needs, drivers.Need{Release: release})
		}
	}
	current, older, err = n.cfg.Builds.Keep(ctx, n.cfg.Driver, needs)
	if err != nil || !n.awaitsUpgrades() {
		return current, older, err
	}
	// Until then no node can be told which other releases this one has.
	i := slices.IndexFunc(older, func(d vmm.Driver) bool { return d.Traits().Version == chrelease.Unrecorded })
	if i >= 0 && current.Traits().Version != chrelease.Unrecorded {
		n.cfg.Log.Warn("staying on Cloud Hypervisor " + chrelease.Unrecorded +
			" while other nodes run an earlier Warren; restart this node once all are upgraded")
		current, older[i] = older[i], current
	}
	return current, older, nil
}

// awaitsUpgrades reports whether some node may know only one release, and no CPUID.
func (n *Node) awaitsUpgrades() bool {
	return n.cfg.Catalog.Clustered() && n.cfg.Catalog.Version() < catalog.ReleasesSince
}

// Outdated reports whether a snapshot's memory has another release than a new machine here gets, or a flawed device that one doesn't.
func (n *Node) Outdated(snapshot catalog.Snapshot) bool {
	saved := capture.MemoryIn(filepath.Join(n.in(snapshotsDir), snapshot.ID))
	if saved == nil {
		return false
	}
	flawed := Memory{Saved: saved.Saved}.Flaw() != "" && n.cfg.RootDevice != vmm.RootPmem
	return flawed || saved.Release() != n.host.Hypervisor().Release()
}

// olderReleases are those that the node resumes, and starts nothing new on.
func (n *Node) olderReleases() (older []catalog.OlderRelease) {
	for _, traits := range n.host.OlderHypervisors() {
		release := traits.Release()
		kept := catalog.OlderRelease{VMM: release, InUse: slices.Contains(n.ownReleases, release)}
		if release != n.host.Hypervisor().Release() && !slices.Contains(older, kept) {
			older = append(older, kept)
		}
	}
	return older
}
