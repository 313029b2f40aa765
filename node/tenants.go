package node

import (
	"io/fs"
	"os"

	"github.com/warren-sandbox/warren/node/tenant"
	"github.com/warren-sandbox/warren/node/vmm"
)

func (n *Node) openTenants() (err error) {
	n.tenants, err = tenant.Open(tenant.Config{
		Dir: n.in(tenantsDir), Cloner: n.captures, Packs: n.images.Packs, ShareDefault: n.cfg.ShareDefault, Grew: n.cacheGrew,
	})
	if err != nil {
		return err
	}
	for _, path := range n.glob(sandboxesDir+"/*/machine-*/vm/"+vmm.RootFile, sandboxesDir+"/*/machine-*/vm/"+vmm.MemoryFile) {
		n.tenants.Withhold(path)
	}
	return nil
}

// mappable lists the files that a machine may yet start from.
func (n *Node) mappable() []string {
	patterns := []string{imagesDir + "/disks/*/*"}
	for _, dir := range []string{templatesDir + "/*/", snapshotsDir + "/*/", sandboxesDir + "/*/saved/"} {
		patterns = append(patterns, dir+vmm.RootFile, dir+vmm.MemoryFile)
	}
	return n.glob(patterns...)
}

// glob returns the paths in the data directory that match any of the patterns.
func (n *Node) glob(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		names, _ := fs.Glob(os.DirFS(n.cfg.FilesDir), pattern)
		for _, name := range names {
			paths = append(paths, n.in(name))
		}
	}
	return paths
}
