package node

import (
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/lru"
)

// Storage measures the data directory.
func (n *Node) Storage() (s warren.Storage, err error) {
	cat := n.cfg.Catalog
	s = warren.Storage{
		Node:            cat.Self(),
		Reflinks:        n.captures.Reflinks,
		CacheBytes:      lru.Size(n.cached()),
		CacheLimitBytes: n.cacheLimit(),
		Items:           []warren.StorageItem{},
	}
	if s.TotalBytes, s.FreeBytes, err = n.ledger.Disk(); err != nil {
		return s, err
	}
	names := map[string]string{}
	for _, sb := range cat.Sandboxes() {
		names[sb.ID] = sb.Name
	}
	for _, i := range cat.Interpreters() {
		names[i.ID] = i.Name
	}
	for _, snapshot := range cat.Snapshots() {
		names[snapshot.ID] = snapshot.Name
		if snapshot.Capture == "" || names[snapshot.Image] == "" {
			names[snapshot.Image] = snapshot.Name
		}
	}
	for _, v := range cat.Volumes() {
		names[v.ID] = v.Name
		for _, version := range v.Versions {
			names[version.Digest] = v.Name
		}
	}
	for dir, snapshotID := range n.templates.Snapshots() {
		names[dir] = names[snapshotID]
	}
	for file, id := range n.tenants.Copies() {
		names[file] = string(id)
		if snapshotID, ok := id.Snapshot(); ok {
			names[file] = names[snapshotID]
		}
	}
	var paths []string
	for _, place := range []struct{ kind, dir string }{
		{"sandbox", sandboxesDir}, {"snapshot", snapshotsDir}, {"replica", replicasDir}, {"incoming", incomingDir},
		{"template", templatesDir}, {"step", stepsDir}, {"image", imagesDir + "/disks"}, {"layer", imagesDir + "/listings"},
		{"interpreter", InterpretersDir}, {"set-aside", quarantineDir}, {"user-copy", tenantsDir},
		{"volume", volumesDir + "/versions"}, {"volume", volumesDir + "/edits"},
	} {
		entries, _ := os.ReadDir(n.in(place.dir))
		for _, entry := range entries {
			item := warren.StorageItem{Kind: place.kind, ID: entry.Name(), Name: names[entry.Name()]}
			if item.Kind == "sandbox" && item.Name == "" {
				item.Kind = "spare"
			}
			s.Items, paths = append(s.Items, item), append(paths, filepath.Join(n.in(place.dir), entry.Name()))
		}
	}
	each, together := cowfs.Measure(append(paths, n.images.Packs.Dir()))
	for i, item := range s.Items {
		usage := each[i]
		if item.Kind == "image" {
			contents := n.images.Contents(item.ID)
			usage.Bytes += contents.Bytes
			usage.Shared += contents.Shared
		}
		s.Items[i].Bytes, s.Items[i].SharedBytes = usage.Bytes, usage.Shared
	}
	s.UsedBytes = together
	return s, nil
}
