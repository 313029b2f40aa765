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

// archiveCatalog keeps a catalog that another is about to replace.
func archiveCatalog(dir string) error {
	old := filepath.Join(dir, CatalogDir)
	if _, err := os.Stat(old); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if _, err := catalog.NodeIn(old); errors.Is(err, warren.ErrConflict) {
		return err
	}
	return durable.Rename(old, old+time.Now().UTC().Format(".before-20060102T150405.000"))
}

// Restore gives a node that is not running the catalog of a new generation, of which it is the only member.
// The node gets what filesDir has the files of, whatever it was called then. An empty
// name means the one that it has, or else the one that it had, or else the host's.
func Restore(dir, filesDir, name string, exported []byte) (string, error) {
	state, err := catalog.ParseExported(exported)
	if err != nil {
		return "", err
	}
	files, err := takeInventory(filesDir)
	if err != nil {
		return "", err
	}
	// A damaged identity is replaced like any other.
	id, _ := peer.LoadIdentity(filepath.Join(dir, peerDir))
	own, err := storedName(dir)
	if err != nil {
		return "", err
	}
	former := state.NodeWith(files)
	if id.Joined() || state.Knows(own) {
		// It has always had its name, and any other node's sandboxes have moved here.
		former = ""
	}
	// A start before the restore leaves an empty catalog, in the new host's name.
	if own != "" && name != "" && name != own && name != former {
		return "", warren.Invalidf("name", "%s belongs to node %q, not %q", dir, own, name)
	}
	host, _ := os.Hostname()
	name = cmp.Or(name, own, id.Name, former, host)
	if former != "" && !state.Knows(name) {
		state.RenameNode(former, name)
	}
	state.ClaimMoved(name, files)
	exported, err = state.Bytes()
	if err != nil {
		return "", err
	}
	return name, replaceCatalog(dir, name, id.Leave().Since, exported)
}

// storedName returns the name in a directory's catalog, or "" if that is missing or damaged.
func storedName(dir string) (string, error) {
	if _, err := os.Stat(filepath.Join(dir, CatalogDir)); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	name, err := catalog.NodeIn(filepath.Join(dir, CatalogDir))
	if errors.Is(err, warren.ErrConflict) {
		return "", err
	}
	return name, nil
}

// replaceCatalog also replaces the node's identity. since is as in [peer.Identity].
func replaceCatalog(dir, name string, since int, exported []byte) error {
	staged := filepath.Join(dir, CatalogDir+".restored")
	if err := os.RemoveAll(staged); err != nil {
		return err
	}
	made, err := catalog.Rebuild(staged, name, exported)
	if err != nil {
		return err
	}
	id := peer.NewIdentity(name)
	id.Since = since
	id.Authority = peer.Authority{Cluster: made.ID, Generation: made.Generation}
	// Without its old CA, it can never again speak with the nodes of the old generation.
	if err := os.RemoveAll(filepath.Join(dir, peerDir)); err != nil {
		return err
	}
	if err := id.Save(filepath.Join(dir, peerDir)); err != nil {
		return err
	}
	if err := os.RemoveAll(filepath.Join(dir, generationFile)); err != nil {
		return err
	}
	if err := archiveCatalog(dir); err != nil {
		return err
	}
	return durable.Rename(staged, filepath.Join(dir, CatalogDir))
}

// Recover is [Restore] from the node's own catalog, for a cluster that will never have a quorum again.
func Recover(dir, filesDir string) (string, error) {
	if _, err := os.Stat(filepath.Join(dir, CatalogDir)); err != nil {
		return "", fmt.Errorf("%s has no catalog to recover: %w", dir, err)
	}
	exported, name, err := catalog.Salvage(filepath.Join(dir, CatalogDir))
	if err != nil {
		return "", err
	}
	return Restore(dir, filesDir, name, exported)
}
