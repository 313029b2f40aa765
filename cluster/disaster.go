package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/internal/durable"
)

// setCatalogAside keeps a catalog that another is about to replace.
func setCatalogAside(dir string) error {
	old := filepath.Join(dir, CatalogDir)
	if _, err := os.Stat(old); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if _, err := catalog.NodeIn(old); errors.Is(err, warren.ErrConflict) {
		return err
	}
	return durable.Rename(old, old+time.Now().UTC().Format(".before-20060102T150405.000"))
}

// Restore gives a node that is not running the catalog of a new generation, of which it is the
// only member. An empty name means the one that it has, or else the host's.
func Restore(dir, name string, exported []byte) (string, error) {
	if _, err := os.Stat(filepath.Join(dir, CatalogDir)); err == nil {
		own, err := catalog.NodeIn(filepath.Join(dir, CatalogDir))
		if errors.Is(err, warren.ErrConflict) {
			return "", err
		} else if own != "" && name != "" && name != own {
			return "", warren.Invalidf("name", "%s belongs to node %q, not %q", dir, own, name)
		}
		name = cmp.Or(name, own)
	}
	// A damaged identity is replaced like any other.
	id, _ := peer.LoadIdentity(filepath.Join(dir, peerDir))
	host, _ := os.Hostname()
	name = cmp.Or(name, id.Name, host)
	staged := filepath.Join(dir, CatalogDir+".restored")
	if err := os.RemoveAll(staged); err != nil {
		return "", err
	}
	made, err := catalog.Rebuild(staged, name, exported)
	if err != nil {
		return "", err
	}
	since := id.Leave().Since
	id = peer.NewIdentity(name)
	id.Since = since
	id.Authority = peer.Authority{Cluster: made.ID, Generation: made.Generation}
	// Without its old CA, it can never again speak with the nodes of the old generation.
	if err := cmp.Or(os.RemoveAll(filepath.Join(dir, peerDir)), id.Save(filepath.Join(dir, peerDir)), os.RemoveAll(filepath.Join(dir, generationFile)), setCatalogAside(dir)); err != nil {
		return "", err
	}
	return name, durable.Rename(staged, filepath.Join(dir, CatalogDir))
}

// Recover is [Restore] from the node's own catalog, for a cluster that will never have a quorum again.
func Recover(dir string) (string, error) {
	if _, err := os.Stat(filepath.Join(dir, CatalogDir)); err != nil {
		return "", fmt.Errorf("%s has no catalog to recover: %w", dir, err)
	}
	exported, name, err := catalog.Salvage(filepath.Join(dir, CatalogDir))
	if err != nil {
		return "", err
	}
	return Restore(dir, name, exported)
}
